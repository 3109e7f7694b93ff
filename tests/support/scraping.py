"""Asks `serve` in the lab with the real `go tool pprof`, over TLS and with the token."""

import time
from contextlib import contextmanager

from kvmlab.service import profile_path

from .exports import pprof_samples
from .vmms import PATIENCE_SECONDS, wait_until

WORKLOAD_STACK = ["main", "run_round", "compute", "spin_leaf"]


def fetch_by_url(go, service, vm, seconds=2):
    """The samples of that VM's next seconds. pprof can send the token only as a password."""
    url = f"https://pprof:{service.token}@{service.authority}{profile_path({'__param_vm': vm})}"
    settings = {"SSL_CERT_FILE": str(service.certificate), "GOPROXY": "off", "GOFLAGS": "",
                "GOTOOLCHAIN": "local"}
    return pprof_samples(go("tool", "pprof", "-raw", "-seconds", seconds,
                            "-timeout", PATIENCE_SECONDS, url, env=settings).stdout)


def stack_of(sample):
    return [line.function for line in sample.lines]


def ending_in(samples, stack):
    return [sample for sample in samples if stack_of(sample)[-len(stack):] == stack]


def wait_for_targets(service, present=(), absent=()):
    """Returns the labels of all targets, by VM."""
    def settled():
        time.sleep(0.3)  # each TLS handshake takes the emulated host a while
        targets = service.targets()
        return targets.keys() >= set(present) and not targets.keys() & set(absent) and targets
    return wait_until(settled)


@contextmanager
def busy_bare_vm(host, program, options):
    """Runs tests/programs/resting_vmm.c with that shell text for options, and yields its pid."""
    job = host.spawn(f"exec nice {program} {options}")
    try:
        host.run(f"until grep -q ^kvm /proc/{job.pid}/wchan; do sleep 0.1; done; "
                 f"kill -USR1 {job.pid}")
        yield job.pid
    finally:
        host.control(f"kill -9 {job.pid}")
        job.wait(status=None)
