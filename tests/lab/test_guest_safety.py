"""Whatever happens to `record --vm -g`, the guest runs on and its VMM ends up as it was."""

import re
import signal
import statistics
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from kvmlab import Guest, build_program
from support.parse import script_samples
from support.vmms import SmallVmm, Vmm, bit, threads_of, wait_until

SMALL_STACK = ["guest_leaf", "guest_round", "guest_main"]
SYS_WAITID = "247"


class Recorder:
    """`record --vm -g` in the background, until it is told to stop."""

    def __init__(self, vmm, *options, output=None, wrapper=()):
        self.vmm = vmm
        self.path = output or vmm.host.shared / f"safety-{time.monotonic_ns()}.data"
        self._is_shared = not output
        if isinstance(vmm, SmallVmm):
            options += ("--guest-unwind", "fp", "--guest-code")
        self.job = vmm.host.spawn([*wrapper, "kvmprof", "record", "-N", "--vm", vmm.pid, "-g",
                                   "-e", "cpu-clock", "-o", self.path, *options])

    def attached(self):
        def has_attached():
            assert not (result := self.job.poll()), result.stderr
            assert "got stuck" not in (self.job.folder / "err").read_text()
            return self.vmm.is_traced()
        wait_until(has_attached)
        return self

    def wait_for_note(self, text):
        wait_until(lambda: text in (self.job.folder / "err").read_text())

    def wait_for_stacks(self, kvmprof, threads):
        """After one long hold a vCPU is spared for a while, so no fixed time is enough."""
        def seen():
            text = kvmprof("script", "-i", self.path, "--guest-code", status=None).stdout
            return {s.tid for s in script_samples(text) if s.stack[:3] == SMALL_STACK}
        wait_until(lambda: len(seen()) >= threads)

    def stop(self):
        """A signal before sampling is on, when the file gets its name, is a failure to start."""
        wait_until(lambda: not self._is_shared or self.path.exists() or self.job.poll())
        self.job.send_signal(signal.SIGINT)
        return self.job.wait().stderr

    def samples(self, kvmprof):
        return script_samples(kvmprof("script", "-i", self.path, "--guest-code").stdout)

    def stacks_by_thread(self, kvmprof):
        return Counter(s.tid for s in self.samples(kvmprof) if s.stack[:3] == SMALL_STACK)


def assert_works(guest):
    """Every vCPU of a small VMM, or a Linux guest's workload, gets further."""
    def progress():
        return counts if isinstance(counts := guest.rounds(), list) else [counts]
    before = progress()
    wait_until(lambda: all(now >= then + 20 for now, then in zip(progress(), before)))


def let_sample(guest):
    time.sleep(0.7)
    assert_works(guest)


def is_left_alone(small):
    """For longer than the limit on holds would explain. Its vCPUs sleep only when they are held."""
    def holds():
        files = " ".join(f"/proc/{tid}/status" for tid in small.vcpu_threads())
        return small.host.control(f"grep ^voluntary_ctxt {files}").expect(0).stdout
    before = holds()
    return all(let_sample(small) or holds() == before for _ in range(3))


@contextmanager
def unharmed(vmm, guest=None):
    before = vmm.state()
    yield
    assert_works(guest or vmm)
    wait_until(lambda: not any(thread.tracer for thread in vmm.vcpu_threads().values()))
    assert vmm.state() == before


@pytest.fixture(scope="module")
def program(host):
    return build_program("threaded_vmm", host.shared)


@pytest.fixture
def small(request, host, program):
    vmm = SmallVmm(host, program, getattr(request, "param", 2))
    yield vmm
    vmm.stop()


@pytest.fixture
def qemu(host, guests):
    with guests[0].working():
        yield Vmm(host, guests[0].pid)


def test_killing_the_recorder_at_any_moment(small):
    # From before the probe exists, through the attach, to steady sampling.
    for pause in (0.1, 0.3, "attach", "steady"):
        with unharmed(small):
            recorder = Recorder(small, "-F", "999")
            if pause == "attach":
                small.host.control(f"""cd /proc/{small.pid}/task
                    until grep -q 'TracerPid:.[1-9]' */status; do :; done
                    kill -9 {recorder.job.pid}""")
            else:
                let_sample(recorder.attached().vmm) if pause == "steady" else time.sleep(pause)
                recorder.job.send_signal(signal.SIGKILL, group=True)
            recorder.job.wait(status=128 + signal.SIGKILL)


def test_killing_the_recorder_of_qemu(qemu, guests):
    with unharmed(qemu, guests[0]):
        recorder = Recorder(qemu).attached()
        assert "kvmprof" not in threads_of(qemu.host, qemu.probe())[qemu.probe()].name
        recorder.job.send_signal(signal.SIGKILL, group=True)


@pytest.mark.parametrize("fate", ["KILL", "STOP"])
def test_recorder_puts_back_what_the_probe_left(small, kvmprof, fate):
    before = small.state()
    recorder = Recorder(small, "-F", "499").attached()
    recorder.wait_for_stacks(kvmprof, 1)
    small.host.control(f"kill -{fate} {small.probe()}")
    recorder.wait_for_note("was killed or got stuck")
    assert small.state() == before
    let_sample(small)
    recorder.stop()
    depths = [len(s.frames) for s in recorder.samples(kvmprof) if s.stack[:1] == SMALL_STACK[:1]]
    assert max(depths) >= 3 and depths[-10:] == [1] * 10


def test_successor_starts_from_a_deleted_program_with_file_capabilities(small):
    host = small.host
    folder = "/dev/shm/capable"
    rights = "cap_sys_ptrace,cap_sys_admin,cap_dac_override,cap_ipc_lock,cap_syslog"
    host.control(f"""set -e; mkdir {folder}; mount -t tmpfs capable {folder}
        cp $(which kvmprof) {folder}; setcap {rights}=ep {folder}/kvmprof""").expect(0)
    # Root's user id, for the signal, but no rights other than the file's.
    wrapper = ["setpriv", "--securebits=+noroot", "env", f"PATH={folder}"]
    # Only the recorder may start a successor with those rights.
    by_hand = host.spawn([*wrapper, "kvmprof", "__restore", 0, 0])
    assert "no command" in by_hand.wait(status=2).stderr

    before = small.state()
    recorder = Recorder(small, wrapper=wrapper, output=f"{folder}/perf.data").attached()
    let_sample(small)
    host.control(f"rm {folder}/kvmprof; kill -KILL {small.probe()}").expect(0)
    recorder.wait_for_note("was killed or got stuck")
    assert small.state() == before
    assert "vCPUs were held" in recorder.stop()
    host.control(f"umount {folder}")


@pytest.mark.parametrize("suspension", [signal.SIGTSTP, signal.SIGSTOP], ids=["ctrl-z", "sigstop"])
def test_suspending_the_recorders_group(small, kvmprof, suspension):
    # The kernel ignores Ctrl-Z in a group that no shell looks after.
    shell = ["bash", "-c", 'set -m; "$@" & echo $!; set +m; wait -f $!', "-"]
    with unharmed(small):
        recorder = Recorder(small, wrapper=shell).attached()
        pid = int((recorder.job.folder / "out").read_text())
        small.host.control(f"kill -{suspension.value} -{pid}")
        wait_until(lambda: threads_of(small.host, pid)[pid].stopped)
        let_sample(small)
        let_sample(small)
        assert small.is_traced()
        small.host.control(f"kill -CONT -{pid}")
        recorder.wait_for_stacks(kvmprof, 2)
        small.host.control(f"kill -INT {pid}")
        recorder.job.wait()
    assert len(recorder.stacks_by_thread(kvmprof)) == 2


def test_full_disk(small):
    disk = small.host.shared / "tiny"
    disk.mkdir()
    small.host.control(f"mount -t tmpfs -o size=1m tiny {disk}").expect(0)
    with unharmed(small):
        recorder = Recorder(small, "-F", "999", output=disk / "perf.data").attached()
        small.host.control(f"cat /dev/zero > {disk}/filler")
        assert "No space left" in recorder.job.wait(status=1).stderr
    small.host.control(f"umount {disk}")


def test_blocked_pipe(small):
    host = small.host
    host.control("mkfifo /dev/shm/pipe").expect(0)
    reader = host.spawn("exec cat /dev/shm/pipe > /dev/null")
    with unharmed(small):
        recorder = Recorder(small, "-F", "999", "--call-graph", "dwarf", output="-",
                            wrapper=["sh", "-c", 'exec "$@" > /dev/shm/pipe', "-"]).attached()
        reader.send_signal(signal.SIGSTOP)
        ask = f"cat /proc/{recorder.job.pid}/wchan"
        wait_until(lambda: "pipe_write" in host.control(ask).stdout)
        wait_until(lambda: is_left_alone(small))  # as it is once the probe's queue is full
        reader.send_signal(signal.SIGCONT)
        assert re.search(r"lost \d+ samples", recorder.stop())


def test_pausing_migrating_resetting_and_shutting_down(host):
    guest = Guest.start(host, "managed")
    guest.wait_until_ready()
    guest.start_workload()
    vmm = Vmm(host, guest.pid)
    with unharmed(vmm, guest):
        recorder = Recorder(vmm).attached()
        guest.qmp("stop")
        recorder.stop()
        guest.qmp("cont")

    recorder = Recorder(vmm).attached()
    guest.qmp("stop")
    assert guest.qmp("query-status")["status"] == "paused"
    guest.qmp("cont")
    assert_works(guest)

    guest.qmp("migrate-set-parameters", **{"max-bandwidth": 1 << 40, "downtime-limit": 10000})
    guest.qmp("migrate", uri="exec:cat > /dev/shm/migrated")
    wait_until(lambda: guest.qmp("query-migrate")["status"] == "completed")
    host.control("rm /dev/shm/migrated").expect(0)
    guest.qmp("cont")
    assert_works(guest)

    guest.qmp("system_reset")
    guest.qmp("query-status")
    guest.run("true", timeout=300)
    assert vmm.is_traced()
    guest.run("(sleep 3; poweroff -f) > /dev/null 2>&1 &")
    guest.vmm.wait()
    assert "got stuck" not in recorder.job.wait().stderr


def test_stopping_and_continuing_the_vmm(small, kvmprof):
    def is_stopped():
        return all(thread.stopped for thread in threads_of(small.host, small.pid).values())

    with unharmed(small):
        recorder = Recorder(small).attached()
        small.job.send_signal(signal.SIGSTOP)
        wait_until(is_stopped)
        small.job.send_signal(signal.SIGCONT)
        let_sample(small)
        recorder.wait_for_stacks(kvmprof, 2)
        small.job.send_signal(signal.SIGSTOP)
        wait_until(is_stopped)
        recorder.stop()
        wait_until(is_stopped)
        small.job.send_signal(signal.SIGCONT)
    assert len(recorder.stacks_by_thread(kvmprof)) == 2


def test_a_second_recorder_takes_over_when_the_first_ends(small, kvmprof):
    with unharmed(small):
        first = Recorder(small).attached()
        second = Recorder(small)
        second.wait_for_note("another tracer")
        first.stop()
        second.attached().wait_for_stacks(kvmprof, 1)
        second.stop()
    assert second.stacks_by_thread(kvmprof)


def test_an_encrypted_guest_is_left_alone(host, program):
    """The VMM holds a stand-in for the device through which SEV is set up."""
    host.run("mknod /dev/sev c 1 3")
    vmm = SmallVmm(host, f"7< /dev/sev {program}", 1)
    try:
        before = vmm.state()
        recorder = Recorder(vmm)
        recorder.wait_for_note("is encrypted")
        let_sample(vmm)
        assert vmm.state() == before
        assert "were held" not in recorder.stop()
    finally:
        vmm.stop()
        host.run("rm /dev/sev")


def test_another_tracer(small, kvmprof):
    first = Recorder(small).attached()
    second = Recorder(small)
    second.wait_for_note("another tracer")
    let_sample(small)
    wait_until(lambda: second.path.exists()
               and any(s.stack[:1] == SMALL_STACK[:1] for s in second.samples(kvmprof)))
    second.stop()
    assert small.is_traced()
    first.wait_for_stacks(kvmprof, 1)
    first.stop()
    assert first.stacks_by_thread(kvmprof)
    assert {len(s.frames) for s in second.samples(kvmprof) if s.stack[:1] == SMALL_STACK[:1]} == {1}


def test_vmm_gets_its_own_signals_and_none_of_ours(small, kvmprof):
    small.tell("accept-sigurg")
    with unharmed(small):
        recorder = Recorder(small, "-F", "499").attached()
        let_sample(small)
        recorder.wait_for_stacks(kvmprof, 2)
        assert small.tell("kick") == "0 strange"
        recorder.stop()
    assert len(recorder.stacks_by_thread(kvmprof)) == 2


def test_blocked_signals_stay_pending(small):
    valid_regs, threads = small.state()
    first, second = sorted(threads)
    recorder = Recorder(small, "-F", "499").attached()
    small.tell("send-sigurg")
    # The one that kvmprof has unblocked. The second thread can go on with SIGURG.
    small.job.send_signal(signal.SIGWINCH)
    recorder.wait_for_note("keeps both SIGURG and SIGWINCH pending")
    wait_until(lambda: not small.vcpu_threads()[second].blocked & bit(signal.SIGURG))
    recorder.stop()
    expected = {tid: thread._replace(shared_pending=bit(signal.SIGWINCH),
                                     pending=bit(signal.SIGURG) if tid == first else 0)
                for tid, thread in threads.items()}
    assert small.state() == (valid_regs, expected)


def test_signal_that_the_kernel_drops(small, kvmprof):
    # Capabilities allow all but the signal, which goes by user ids.
    rights = "+sys_ptrace,+sys_admin,+dac_override,+ipc_lock,+syslog"
    user = ["setpriv", "--reuid=1000", f"--inh-caps={rights}", f"--ambient-caps={rights}"]
    with unharmed(small):
        recorder = Recorder(small, output="/dev/shm/user.data", wrapper=user)
        recorder.wait_for_note("does not arrive")
        let_sample(small)
        recorder.stop()
    recorder.path = small.host.shared / "user.data"
    small.host.control(f"cat /dev/shm/user.data > {recorder.path}")
    assert sum(s.stack == SMALL_STACK[:1] for s in recorder.samples(kvmprof)) > 20


@pytest.mark.parametrize("small", [1], indirect=True)
def test_seccomp_filter_without_restart_syscall(small):
    small.tell("nap-under-seccomp")
    with unharmed(small):
        recorder = Recorder(small, "-F", "499").attached()
        time.sleep(1.5)
        recorder.stop()
        assert not small.job.poll()


def test_threads_that_start_end_and_exec(small, kvmprof):
    blocked, = {thread.blocked for thread in small.vcpu_threads().values()}
    recorder = Recorder(small).attached()
    small.tell("add-vcpu")
    recorder.attached().wait_for_stacks(kvmprof, 3)
    small.tell("exec")
    wait_until(lambda: [(t.name, t.tracer) for t in threads_of(small.host, small.pid).values()]
               == [("sleep", 0)])
    assert threads_of(small.host, small.pid)[small.pid].blocked == blocked
    assert not re.search("got stuck|will lack", recorder.stop())
    assert len(recorder.stacks_by_thread(kvmprof)) == 3


@pytest.mark.parametrize("small", [32], indirect=True)
def test_32_vcpus(small, kvmprof):
    with unharmed(small):
        recorder = Recorder(small).attached()
        assert len({thread.tracer for thread in small.vcpu_threads().values()}) == 32
        recorder.wait_for_stacks(kvmprof, 32)
        assert "got stuck" not in recorder.stop()
    assert recorder.stacks_by_thread(kvmprof).keys() == small.vcpu_threads().keys()


def test_usual_sample_takes_about_a_dozen_system_calls(qemu, guests):
    recorder = Recorder(qemu).attached()
    let_sample(guests[0])
    thread, = qemu.vcpu_threads().values()
    trace = qemu.host.control(f"""mkdir /sys/kernel/tracing/instances/calls
        cd /sys/kernel/tracing/instances/calls; echo {thread.tracer} > set_event_pid
        echo 1 > events/raw_syscalls/sys_enter/enable; sleep 2
        echo 0 > tracing_on; cat trace; cd ..; rmdir calls""").stdout
    assert re.search(r"median .* longest", recorder.stop())
    calls = " ".join(re.findall(r"sys_enter: NR (\d+)", trace))
    counts = [1 + len(between.split()) for between in calls.split(SYS_WAITID)[1:-1]]
    print("system calls per sample:", sorted(Counter(counts).items()))
    assert len(counts) > 20 and statistics.median(counts) <= 12
