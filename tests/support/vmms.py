"""VMMs in the lab as the host's kernel shows them, and a small one that takes orders."""

import re
import signal
import time
from typing import NamedTuple

# Of kvm_valid_regs in struct kvm_run.
VALID_REGS_OFFSET = 288
PATIENCE_SECONDS = 120


def bit(number):
    """Of a signal in a mask."""
    return 1 << number - 1


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


class Thread(NamedTuple):
    name: str
    tracer: int
    stopped: bool
    blocked: int
    pending: int
    shared_pending: int


def threads_of(host, pid):
    threads = {}
    keys = "Name|State|Pid|TracerPid|SigBlk|SigPnd|ShdPnd"
    text = host.control(f"grep -hE '^({keys}):' /proc/{pid}/task/*/status").stdout
    for status in re.split(r"(?m)^(?=Name:)", text)[1:]:
        field = dict(re.findall(r"(\w+):\t(.*)", status))
        threads[int(field["Pid"])] = Thread(
            field["Name"], int(field["TracerPid"]), field["State"][0] in "tT",
            *(int(field[key], 16) for key in ("SigBlk", "SigPnd", "ShdPnd")))
    return threads


class Vmm:
    def __init__(self, host, pid):
        self.host = host
        self.pid = pid

    def vcpu_threads(self):
        threads = threads_of(self.host, self.pid)
        return {tid: threads[tid] for tid in self.vcpu_tids(threads)}

    def vcpu_tids(self, threads):
        """Those that have guest time."""
        stats = self.host.control(f"cat /proc/{self.pid}/task/*/stat").stdout.splitlines()
        tids = [int(stat.split()[0]) for stat in stats if int(stat.rpartition(")")[2].split()[40])]
        assert tids
        return tids

    def valid_regs(self):
        maps = self.host.control(f"grep kvm-vcpu /proc/{self.pid}/maps").stdout
        words = [str((int(start, 16) + VALID_REGS_OFFSET) // 8)
                 for start in re.findall(r"(?m)^(\w+)-\w+ rw-s 00000000 ", maps)]
        values = self.host.control(f"""for word in {' '.join(words)}; do
            dd if=/proc/{self.pid}/mem bs=8 skip=$word count=1; done""").raw_stdout
        assert len(values) == 8 * len(words) > 0
        return list(memoryview(values).cast("Q"))

    def state(self):
        """All that tracing could leave changed. QEMU's kicks come and go."""
        lasting = ~bit(signal.SIGUSR1)
        return self.valid_regs(), {
            tid: thread._replace(pending=thread.pending & lasting, blocked=thread.blocked & lasting)
            for tid, thread in self.vcpu_threads().items()}

    def is_traced(self):
        """Whether every vCPU has a tracer, and KVM was asked for its registers."""
        return (all(thread.tracer for thread in self.vcpu_threads().values())
                and all(bits & 3 == 3 for bits in self.valid_regs()))

    def probe(self):
        tracer = next(thread.tracer for thread in self.vcpu_threads().values() if thread.tracer)
        return int(self.host.control(f"grep Tgid /proc/{tracer}/status").stdout.split()[1])


class SmallVmm(Vmm):
    """Runs tests/programs/threaded_vmm.c."""

    def __init__(self, host, program, vcpus):
        self._pipes = host.control(
            "cd $(mktemp -d /dev/shm/XXXXXX) && mkfifo in out && pwd").stdout.strip()
        # Its vCPUs never rest, and the host has one CPU.
        self.job = host.spawn(f"""echo 10 > /proc/self/autogroup
            exec nice {program} {vcpus} 0<> {self._pipes}/in 1<> {self._pipes}/out""")
        super().__init__(host, self.job.pid)
        wait_until(lambda: all(self.rounds()))

    def vcpu_tids(self, threads):
        return threads.keys() - {self.pid}

    def tell(self, command):
        return self.host.control(f"""exec 3<> {self._pipes}/out; echo {command} > {self._pipes}/in
            read -t 30 answer <&3 && echo $answer""").expect(0).stdout.strip()

    def rounds(self):
        return [int(count) for count in self.tell("rounds").split()]

    def stop(self):
        self.job.send_signal(signal.SIGKILL)
        self.job.wait(status=None)
