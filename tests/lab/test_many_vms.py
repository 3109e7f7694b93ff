"""`record --vm all` on a host with more VMs than get their probes at once, most of them idle."""

import signal
import time

import pytest

from kvmlab.crowd import Footprint, probes_of, resting_vms
from support.parse import script_samples
from support.truth import KERNEL_HALF, Symbols
from support.vmms import Vmm, wait_until

BARE_STACK = ["guest_leaf", "guest_round", "guest_main"]
RESTING = 16


@pytest.fixture(scope="module")
def crowd(host):
    with resting_vms(host, RESTING) as pids:
        yield pids


def test_the_busy_guest_joins_first_and_bystanders_stay_out(host, guests, crowd, kvmprof):
    path = host.shared / "crowd.data"
    busy = guests[0]
    bystander = host.spawn("exec nice -n 5 sha1sum /dev/zero")
    with busy.working():
        # An event on each of their threads would take more descriptors than this.
        recorder = host.spawn(f"ulimit -n 104; exec kvmprof record -N --vm all -g -o {path}")
        try:
            wait_until(lambda: recorder.poll() or Vmm(host, busy.pid).is_traced())
            assert not (result := recorder.poll()), result.stderr
            assert Vmm(host, busy.pid).probe() in probes_of(host, recorder.pid)[:4]
            wait_until(lambda: kvmprof("script", "-i", path, "--vm", busy.name,
                                       status=None).stdout.count(" do_syscall_64+") >= 10)
            bystander.send_signal(signal.SIGKILL)
            busy.run("killall -STOP guest_workload")
            wait_until(lambda: len(probes_of(host, recorder.pid)) == RESTING + len(guests))
        finally:
            bystander.send_signal(signal.SIGKILL)
            recorder.send_signal(signal.SIGINT)
            busy.run("killall -CONT guest_workload")
    notes = recorder.wait().stderr
    assert "came before kvmprof had looked into their guests" in notes
    assert notes.count("\n") < 15

    shown = kvmprof("script", "-i", path, "-F", "+pid", "--show-task-events", "--show-mmap-events")
    assert "sha1sum" not in shown.stdout
    samples = script_samples(kvmprof("script", "-i", path, "--vm", busy.name).stdout)
    truth = Symbols(busy.kallsyms.read_text())
    leaves = [s.frames[0] for s in samples if s.frames and s.frames[0].ip >= KERNEL_HALF]
    named = [frame for frame in leaves if frame.symbol != "[unknown]"]
    assert all(frame.symbol in truth.names_at(frame.ip) for frame in named)
    assert sum("do_syscall_64" in sample.stack for sample in samples) >= 10


class RestingVmm(Vmm):
    def vcpu_tids(self, threads):
        return [self.pid]

    def toggle(self):
        self.host.control(f"kill -USR1 {self.pid}")


def test_an_idle_vm_costs_no_wakeups_and_has_stacks_when_it_wakes(host, crowd, kvmprof):
    path = host.shared / "resting.data"
    vmm = RestingVmm(host, crowd[0])
    before = vmm.state()

    def stacks_since(start):
        samples = script_samples(kvmprof("script", "-i", path, "--guest-code").stdout)
        return [sample.stack[:3] for sample in samples
                if float(sample.time) > start and sample.stack[:1] == BARE_STACK[:1]]

    vmm.toggle()
    recorder = host.spawn(
        f"exec kvmprof record -N --vm {vmm.pid} -g --guest-unwind fp --guest-code -o {path}")
    try:
        wait_until(lambda: path.exists() and vmm.is_traced() and BARE_STACK in stacks_since(0))
        vmm.toggle()
        wait_until(lambda: vmm.state() == before)
        idle = [vmm.pid, *probes_of(host, recorder.pid)]
        assert len(idle) == 2

        def sleep_undisturbed():
            wakeups = Footprint.of(host, idle).wakeups
            time.sleep(3)
            return Footprint.of(host, idle).wakeups == wakeups

        # On a busy machine the last wake-ups of letting go come late. A timer would never cease.
        wait_until(sleep_undisturbed)

        woken = host.uptime()
        vmm.toggle()
        wait_until(lambda: stacks_since(woken).count(BARE_STACK) >= 100)
        vmm.toggle()
    finally:
        recorder.send_signal(signal.SIGINT)
    assert "got stuck" not in recorder.wait().stderr
    assert vmm.state() == before
    later = stacks_since(woken)
    assert later.count(BARE_STACK) >= max(100, 0.8 * len(later))
