"""Records the lab's workload, and judges its stacks by its source and the kernel's machine code."""

import re
import signal
import subprocess
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from .machine_code import MachineCode
from .parse import script_samples
from .truth import KERNEL_HALF, Symbols

OUTER = ["run_round", "main", "__libc_start_call_main"]
# libc's wrappers have no frame, so they hide their callers, read_random and stat_files.
SYSTEM_CALLS = {"read": "ksys_read", "fstatat64": "vfs_fstatat"}
WORKLOAD_ADDRESS = 0x400000
PROBED = "get_random_bytes_user"


class Truth:
    """What one guest says of itself."""

    def __init__(self, guest):
        self.guest = guest
        self.kernel = Symbols(guest.kallsyms.read_text())
        self.program = Symbols(
            subprocess.check_output(["nm", guest.folder / "guest_workload"], text=True))
        start = int(guest.run("grep 'Kernel code' /proc/iomem").stdout.split("-")[0], 16)
        size = self.kernel.addresses["_etext"] - self.kernel.addresses["_text"]
        guest.qmp("pmemsave", val=start, size=size, filename=str(guest.folder / "text"))
        self.code = MachineCode(self.kernel, (guest.folder / "text").read_bytes())

    def callers_of_probed(self):
        """By the guest's own unwinder."""
        trace = self.guest.run(f"""
            cd /sys/kernel/tracing; [ -e trace ] || mount -t tracefs none $PWD; cd $PWD
            echo 'p:probed {PROBED}' > kprobe_events; echo 1 > options/stacktrace
            echo 1 > events/kprobes/enable; head -c 1 /dev/urandom > /dev/null
            echo 0 > events/kprobes/enable; echo 0 > options/stacktrace; cat trace
            echo > kprobe_events""").stdout
        names = re.findall(r"=> (\S+)", trace.split("<stack trace>")[-1])
        return names[names.index(PROBED) + 1:]

    def names(self, ip):
        return (self.kernel if ip >= KERNEL_HALF else self.program).names_at(ip)

    def matches(self, ips, names):
        return len(ips) == len(names) and all(map(self.is_in, ips, names))

    def is_in(self, ip, name):
        return name in self.names(ip)

    def has(self, ips, pattern):
        return any(re.match(pattern, name) for ip in ips for name in self.names(ip))

    def is_unbroken(self, kernel):
        """Each frame is the caller of the one before, or what an interrupt came upon."""
        return all(
            self.has([inner], "asm_") and not self.has([outer], "asm_")
            or not (self.code.contains(inner) and self.code.contains(outer))
            or self.code.could_return_to(inner, outer) for inner, outer in pairwise(kernel))

    def is_exact(self, ips):
        kernel, user = split(ips)
        if not self.is_unbroken(kernel) or not self.matches(user[-3:], OUTER):
            return False
        if kernel and not self.has(kernel[-1:], "asm_|entry_SYS|syscall_return_via|.*_return_to_u|"
                                                "native_irq_return"):
            return False
        inner = user[:-3]
        for wrapper, handler in SYSTEM_CALLS.items():
            if self.has(kernel, handler):
                return self.matches(inner, [wrapper])
        return any(self.matches(inner, path) for path in (
            ["spin_leaf", "compute"], ["compute"], ["read"], ["read_random"], ["fstatat64"],
            ["stat"], ["stat_files"], []))

    def show(self, stacks):
        return "\n".join(" < ".join(self.names(ip)[0] for ip in ips) for ips in stacks[:20])


def split(ips):
    return [ip for ip in ips if ip >= KERNEL_HALF], [ip for ip in ips if ip < KERNEL_HALF]


def guest_samples(kvmprof, path, *options, vm="all"):
    """Samples of the guest's code, not of the host's on its behalf."""
    return script_samples(kvmprof("script", "-i", path, "--vm", vm, *options).stdout)


class Recording(NamedTuple):
    path: Path
    # Between these times the guests ran the workload, and no shell.
    start: float
    end: float


def stacks_of(kvmprof, recording, truth):
    """A frame in a known file has its offset there, and this turns it back into an address."""
    return [[frame.ip + (WORKLOAD_ADDRESS if frame.dso == "/guest_workload" else 0)
             for frame in sample.frames]
            for sample in guest_samples(kvmprof, recording.path, vm=truth.guest.name)
            if recording.start < float(sample.time) < recording.end]


def record_workloads(host, guests, seconds, path, *options):
    """The guests stay idle until kvmprof has found them, since all share the host's one CPU."""
    vms = [f"--vm={guest.name}" for guest in guests]
    job = host.spawn(["kvmprof", "record", *vms, "-g", *options, "-o", path, "--", "sh", "-c",
                      f"touch {path}.started; exec sleep 600"])
    try:
        host.run(f"until [ -e {path}.started ]; do sleep 0.2; done; rm {path}.started")
        with ExitStack() as working:
            for guest in guests:
                working.enter_context(guest.working())
            times = host.run(f"sleep 0.5; cat /proc/uptime; sleep {seconds}; cat /proc/uptime")
    finally:
        job.send_signal(signal.SIGINT)
        print(job.wait(status=None).stderr)
    return Recording(path, *map(float, times.stdout.split()[::2]))
