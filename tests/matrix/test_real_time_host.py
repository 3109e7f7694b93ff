"""A PREEMPT_RT host with a real-time vCPU on a CPU of its own, as in NFV."""

import signal

import pytest

from kvmlab import build_program
from support.check import abilities
from support.parse import script_samples
from support.vmms import Vmm, wait_until

TRUE_STACKS = [[leaf, "guest_round", "guest_main"] for leaf in ("guest_hot", "guest_warm")]


@pytest.fixture(scope="module")
def host(start_host):
    """Such a kernel's KVM wants a constant TSC. Its timers and RCU must outrank the vCPU."""
    host = start_host("trixie-backports/linux-image-rt-amd64", cpus=2, append=(
        "setcpuid=constant_tsc isolcpus=1 irqaffinity=0 rcutree.kthread_prio=4"))
    host.run("pgrep ^ktimers/ | xargs -n1 chrt -f -p 3")
    yield host
    host.stop()


@pytest.fixture(scope="module")
def program(host):
    return build_program("guest_code_vmm", host.shared)


@pytest.fixture
def vmm(host, program):
    host.run("pgrep ^irq_work/ | xargs -n1 chrt -f -p 1")
    job = host.spawn(["taskset", "-c", 1, program, 0, 300])
    host.run(f"until ls -l /proc/{job.pid}/fd | grep -q kvm-vcpu; do sleep 0.1; done")
    yield job.pid
    job.send_signal(signal.SIGALRM)
    job.wait()


def record(vmm, path):
    return f"kvmprof record -N --vm {vmm} -g --guest-unwind fp -o {path}".split()


def test_the_cause_is_told_and_the_command_cures_it(host, program, vmm, kvmprof):
    path = host.shared / "perf.data"

    def stacks():
        return [sample.stack for sample in script_samples(
            kvmprof("script", "-i", path, "--vm", "all", "--guestvmlinux", program).stdout)]

    host.run(f"kvmprof check --vm {vmm}")
    host.run(f"chrt -f -p 1 {vmm}")
    notes = host.run([*record(vmm, path), "--", "sleep", 1]).stderr
    assert "PREEMPT_RT" in notes and "root" not in notes
    assert ["guest_hot"] in stacks()

    found, = abilities(host.run(f"kvmprof check --vm {vmm}", status=1).stdout).values()
    assert "irq_work/1" in found.detail
    command, = found.commands
    host.run(command.removeprefix("sudo "))
    host.run(f"kvmprof check --vm {vmm}")
    assert "PREEMPT_RT" not in host.run([*record(vmm, path), "--", "sleep", 3]).stderr
    assert sum(stack in TRUE_STACKS for stack in stacks()) >= 50


def test_a_vcpu_that_turns_real_time_during_a_recording(host, vmm):
    job = host.spawn(record(vmm, "/dev/null"))
    try:
        wait_until(Vmm(host, vmm).is_traced)
        host.run(f"chrt -f -p 1 {vmm}")
        wait_until(lambda: not Vmm(host, vmm).is_traced())
    finally:
        job.send_signal(signal.SIGINT)
        notes = job.wait().stderr
    assert "PREEMPT_RT" in notes and "root" not in notes
