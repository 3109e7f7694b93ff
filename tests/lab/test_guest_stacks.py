"""Guest stacks against the workload's source, the guest's own unwinder and its machine code."""

import signal

import pytest

from kvmlab import build_program
from support.lab_recording import recording_into
from support.vmms import Vmm, wait_until
from support.workload_stacks import (OUTER, PROBED, SYSTEM_CALLS, Truth, guest_samples,
                                     record_workloads, split, stacks_of)


@pytest.fixture(scope="module")
def truths(guests):
    return {guest.name: Truth(guest) for guest in guests}


@pytest.fixture(scope="module", params=["stock", "newer"])
def truth(request, truths):
    return truths[request.param]


@pytest.fixture(scope="module")
def recording(host, guests):
    return record_workloads(host, guests, 10, host.shared / "stacks.data")


def test_workload_has_exactly_its_true_stacks(recording, truth, kvmprof):
    """Every sample counts against it, unless its stack proves that it is another task's."""
    stacks = [ips for ips in stacks_of(kvmprof, recording, truth)
              if not truth.has(ips, "do_idle$|kthread$")]
    wrong = [ips for ips in stacks if not truth.is_exact(ips)]
    print(f"{truth.guest.name}: {len(stacks) - len(wrong)} of {len(stacks)} exact")
    print(truth.show(wrong))
    assert len(stacks) >= 100
    assert len(wrong) <= 0.05 * len(stacks)
    for function in ("spin_leaf", *SYSTEM_CALLS.values()):
        assert any(truth.has(ips, function) for ips in stacks)


def walked(stacks):
    """After a long hold, as any busy machine causes, samples go without stacks for a while."""
    return [stack for stack in stacks if len(stack) > 1]


def test_callers_are_those_of_the_guests_own_unwinder(recording, truth, kvmprof):
    callers = truth.callers_of_probed()
    kernels = [split(ips)[0] for ips in walked(stacks_of(kvmprof, recording, truth))]
    found = [ips[depth + 1:] for ips in kernels for depth, ip in enumerate(ips)
             if truth.is_in(ip, PROBED)]
    assert len(found) >= 10 and len(callers) >= 4
    assert all(truth.matches(ips, callers) for ips in found), (callers, truth.show(found))


def test_interrupts_lead_back_to_the_interrupted_task(recording, truths, kvmprof):
    """The timer's handler runs on the interrupt stack, unless it interrupts user space."""
    verdicts = [truth.is_exact(ips) or truth.has(ips, "do_idle$|kthread$")
                for truth in truths.values() for ips in stacks_of(kvmprof, recording, truth)
                if truth.has(ips, "hrtimer_interrupt$|__do_softirq$|handle_softirqs$")]
    print(f"{sum(verdicts)} of {len(verdicts)} in interrupts")
    assert len(verdicts) >= 5 and sum(verdicts) >= 0.9 * len(verdicts)


def test_stacks_go_through_a_module(host, truths, kvmprof):
    truth = truths["newer"]
    path = host.shared / "module.data"

    def module_stacks():
        return walked(
            sample.frames for sample in guest_samples(kvmprof, path)
            if ("loop_process_work", "[loop]") in [frame[1:] for frame in sample.frames])

    recorder = host.spawn(["kvmprof", "record", "--vm", "newer", "-g", "-o", path])
    try:
        wait_until(lambda: path.exists() and Vmm(host, truth.guest.pid).is_traced())
        truth.guest.run("truncate -s 256M /run/disk; losetup /dev/loop0 /run/disk; "
                        "while dd if=/dev/loop0 of=/dev/null iflag=direct bs=1M; do :; done 2>&- & "
                        "echo $! > /run/reader")
        wait_until(lambda: len(module_stacks()) >= 10)
    finally:
        recorder.send_signal(signal.SIGINT)
        truth.guest.run("kill $(cat /run/reader); killall dd; losetup -d /dev/loop0; rm /run/disk")
    recorder.wait()
    for frames in module_stacks():
        outer = [frame.symbol for frame in frames if not frame.symbol.startswith("ret_from_fork")]
        assert outer[-4:] == ["loop_process_work", "process_one_work", "worker_thread", "kthread"]


def test_scanning_finds_the_true_callers_and_is_called_a_guess(host, truths, kvmprof):
    truth = truths["stock"]
    scanned = record_workloads(host, [truth.guest], 3, host.shared / "scan.data",
                               "--guest-unwind=scan")
    callers = truth.callers_of_probed()
    stacks = [ips for ips in stacks_of(kvmprof, scanned, truth)
              if truth.has(ips[:1], f"{PROBED}|chacha_")]
    assert len(walked(stacks)) >= max(10, len(stacks) / 2)
    for ips in walked(stacks):
        rest = iter(ips)
        assert all(any(truth.is_in(ip, name) for ip in rest) for name in callers + OUTER), (
            truth.show([ips]))
    assert "they are guesses" in kvmprof("report", "-i", scanned.path, "--stdio").stdout


@pytest.fixture(scope="module")
def small_vmm(host):
    return build_program("guest_code_vmm", host.shared)


@pytest.mark.parametrize("ring, mode, method, names", [
    ("0", None, "fp", "--guestvmlinux"), ("3", None, "scan", "--guest-code"),
    ("0", "flat", "scan", "--guestvmlinux"), ("3", "paged", "fp", "--guest-code"),
    ("0", "pae", "fp", "--guest-code")])
def test_guest_without_an_os(host, small_vmm, kvmprof, ring, mode, method, names):
    path = host.shared / "small.data"
    option = f"{names}={small_vmm}" if names == "--guestvmlinux" else names

    def read_stacks():
        return [sample.stack for sample in guest_samples(kvmprof, path, option)]

    def are_enough(stacks):
        """The first samples have no stack, since they show where the RAM is."""
        return len(walked(stacks)) >= max(80, len(stacks) / 2)

    vmm = host.spawn([small_vmm, ring, "600", *filter(None, [mode])])
    try:
        host.run(f"until ls -l /proc/{vmm.pid}/fd | grep -q kvm-vcpu; do sleep 0.1; done")
        with recording_into(host, path, "record", "--vm", vmm.pid, "-g", "--guest-unwind", method):
            wait_until(lambda: are_enough(read_stacks()))
    finally:
        vmm.send_signal(signal.SIGALRM)
        vmm.wait()
    true = ([[leaf, "guest_round", "guest_main"] for leaf in ("guest_hot", "guest_warm")]
            if mode is None else [["guest_hot32", "guest_round32", "guest_main32"]])
    stacks = walked(read_stacks())
    assert sum(stack in true for stack in stacks) >= 0.95 * len(stacks) > 0, stacks[:10]
