"""--guest-code: a guest with no OS that runs its VMM's own functions."""

import subprocess

import pytest

from kvmlab import build_program
from support.parse import report_counts
from support.truth import Symbols, raw_samples


@pytest.fixture(scope="module")
def vmm(host):
    return build_program("guest_code_vmm", host.shared)


@pytest.fixture(scope="module", params=[0, 3], ids=["ring0", "ring3"])
def recording(request, host, vmm):
    path = host.shared / f"ring{request.param}.data"
    host.run(["kvmprof", "record", "--guest-code", "-e", "cpu-clock", "-F", "997", "-o", path, "--",
              vmm, request.param, "3"])
    return path


def guest_counts(kvmprof, recording, *options):
    report = kvmprof("report", "-i", recording, "--stdio", "-n", "--sort", "symbol", *options)
    return report_counts("\n".join(
        line for line in report.stdout.splitlines() if "[g] " in line or "[u] " in line))


def test_guest_gets_the_vmms_symbols(recording, vmm, kvmprof, perf):
    counts = guest_counts(kvmprof, recording, "--guest-code")
    truth = Symbols(subprocess.check_output(["nm", vmm], text=True))
    assert counts == truth.counts(s.ip for s in raw_samples(perf, recording) if s.in_guest)
    assert counts["guest_hot"] + counts["guest_warm"] >= 300
    assert 2 < counts["guest_hot"] / counts["guest_warm"] < 4.5


def test_other_guests_do_not_borrow_the_vmms_symbols(host, vmm, kvmprof):
    path = host.shared / "no-guest-code.data"
    host.run(["kvmprof", "record", "-e", "cpu-clock", "-F", "500", "-o", path, "--", vmm, "3", "1"])
    counts = guest_counts(kvmprof, path)
    assert counts and all(name.startswith("0x") for name in counts)
