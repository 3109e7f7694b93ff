"""VMs with kernel threads of their own, and what the host's /proc counts for them."""

import contextlib
import re
import signal
from collections import Counter
from typing import NamedTuple

from kvmlab import build_program

from .lab_recording import recording_into
from .vmms import wait_until

_HELPER = re.compile(r"vhost-|kvm-pit/|kvm-nx-")
_NICE, _GUEST_NICE = 1, 9  # columns of /proc/stat


class HostThread(NamedTuple):
    pid: int
    name: str
    nanoseconds: int  # on a CPU


class HelpedVm(NamedTuple):
    pid: int
    tids: dict  # with their names: of the VMM, and of the kernel threads that appeared with it


def parse_threads(text):
    """From the output of THREADS."""
    threads = {}
    for pid, tid, name in re.findall(r"/proc/(\d+)/task/(\d+)/stat:\d+ \((.*)\) ", text):
        if ran := re.search(rf"/task/{tid}/schedstat:(\d+)", text):
            threads[int(tid)] = HostThread(int(pid), name, int(ran[1]))
    return threads


THREADS = "grep -s . /proc/[0-9]*/task/*/{stat,schedstat} /proc/stat || true"


@contextlib.contextmanager
def helped_vm(host, name, wrapper=()):
    """Runs tests/programs/helped_vmm.c, which takes all the CPU time that others leave."""
    program, ready = host.shared / "helped_vmm", host.shared / f"{name}.ready"
    if not program.exists():
        build_program("helped_vmm", host.shared, "-pthread")
    ready.unlink(missing_ok=True)
    before = parse_threads(host.run(THREADS).stdout)
    job = host.spawn(["nice", "-n", "19", *wrapper, program, ready])
    try:
        wait_until(lambda: ready.exists() or job.poll())
        assert not job.poll(), job.poll()
        new = {tid: thread for tid, thread in parse_threads(host.run(THREADS).stdout).items()
               if tid not in before}
        pid, = {thread.pid for thread in new.values() if thread.name == "helped_vmm"}
        yield HelpedVm(pid, {tid: thread.name for tid, thread in new.items()
                             if thread.pid == pid or _HELPER.match(thread.name)})
    finally:
        job.send_signal(signal.SIGKILL)
        job.wait(status=None)


def charges(kvmprof, path, *options, status=0):
    """Nanoseconds of cpu-clock by owner, side and tid."""
    text = kvmprof("script", "-i", path, "-F", "owner,side,tid,period,event", *options,
                   status=status).stdout
    totals = Counter()
    for owner, side, tid, period, event in map(str.split, text.splitlines()):
        if event == "cpu-clock:":
            totals[owner, side, int(tid)] += int(period)
    return totals


def is_charged_for_helpers(kvmprof, path, vm, status=0):
    """Whether both kinds have a sample. A vhost worker gets about five in a second."""
    charged = {tid for _, _, tid in charges(kvmprof, path, "--owner", vm.pid, status=status)}
    names = {name for tid, name in vm.tids.items() if tid in charged}
    return all(any(name.startswith(kind) for name in names) for kind in ("vhost-", "kvm-pit/"))


def check_owners(host, kvmprof):
    """Two VMs, of which one is in a pid namespace and starts during a recording."""
    whole, alone, late = (host.shared / f"owners-{name}.data" for name in ("all", "vm", "late"))
    record = "record", "-N", "-F", "997", "-e", "cpu-clock"
    with contextlib.ExitStack() as stack:
        plain = stack.enter_context(helped_vm(host, "plain"))
        with recording_into(host, late, *record, "-a"):
            boxed = stack.enter_context(
                helped_vm(host, "boxed", ["unshare", "--pid", "--fork", "--kill-child"]))
            wait_until(lambda: is_charged_for_helpers(kvmprof, late, boxed, status=None))
        # The shell takes a helper's name, and counts by /proc while the recording runs.
        script = (f"printf vhost-{plain.pid} > /proc/self/comm; {THREADS}; echo between; sleep 2; "
                  f"{THREADS}")
        counted = host.run(
            ["kvmprof", *record, "-a", "-o", whole, "--", "bash", "-c", script]).stdout
        with recording_into(host, alone, *record, "--vm", boxed.pid):
            wait_until(lambda: is_charged_for_helpers(kvmprof, alone, boxed, status=None))

    before, after = map(parse_threads, counted.split("between\n"))
    charged = charges(kvmprof, whole)
    print(kvmprof("report", "-i", whole, "--stdio", "--sort", "owner,side,comm").stdout)
    truth = {tid: str(vm.pid) for vm in (plain, boxed) for tid in vm.tids}
    for owner, _, tid in charged:
        assert owner == truth[tid] if tid in truth else owner not in truth.values()

    ran = {tid: after[tid].nanoseconds - before[tid].nanoseconds for tid in truth}
    of_both = sum(period for (_, _, tid), period in charged.items() if tid in truth)
    for vm in (plain, boxed):
        own = {key: period for key, period in charged.items() if key[0] == str(vm.pid)}
        share = sum(ran[tid] for tid in vm.tids) / sum(ran.values())
        print(f"{vm.pid}: /proc {share:.3f}, kvmprof {sum(own.values()) / of_both:.3f}")
        assert abs(sum(own.values()) / of_both - share) < 0.08
        assert {side for _, side, _ in own} == {"guest", "host-kernel", "vmm"}

    # Only these VMMs are nice. The host's column for that has their own code and their guests.
    first, last = ([*map(int, line.split())]
                   for line in re.findall(r"/proc/stat:cpu (.*)", counted))
    counted_share = (last[_GUEST_NICE] - first[_GUEST_NICE]) / (last[_NICE] - first[_NICE])
    guest, vmm = (sum(period for (_, its, tid), period in charged.items()
                      if its == side and tid in truth) for side in ("guest", "vmm"))
    print(f"guests against VMMs: /proc {counted_share:.3f}, kvmprof {guest / (guest + vmm):.3f}")
    assert abs(guest / (guest + vmm) - counted_share) < 0.2

    for path, vm in ((whole, plain), (whole, boxed), (alone, boxed), (late, boxed)):
        assert is_charged_for_helpers(kvmprof, path, vm), (path, vm)
