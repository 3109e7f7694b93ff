"""Guest processes, functions and DWARF stacks, against the guest's /proc and the program's source.

Each guest runs tests/programs/guest_workload.c twice, static and dynamic, without frame pointers.
"""

import re
import signal
import subprocess
from collections import Counter
from typing import NamedTuple

import pytest

from support.parse import script_samples
from support.recording import build_id
from support.truth import KERNEL_HALF, Symbols, raw_samples

PROGRAMS = ("static", "dynamic")
SECONDS = 10
# From the innermost frame, with L for each one in the C library or in a stub that leads there.
TRUE_STACK = re.compile(r"((spin_leaf )?compute |(L )*(read_random|stat_files) )?run_round "
                        r"main (L ){2}_start|main (L ){2}_start")
OWN_FUNCTIONS = {"spin_leaf", "compute", "read_random", "stat_files", "run_round", "main", "_start"}
CALLERS = {"ksys_read": "read_random", "vfs_fstatat": "stat_files"}
KERNEL_ENTRY = re.compile("asm_|entry_SYS|syscall_return_via|.*_return_to_u|native_irq_return")


class Process:
    """What the guest says of one program that runs."""

    def __init__(self, guest, root, name):
        self.pid = int(guest.run(f"pidof {name}").stdout)
        self.comm = guest.run(f"cat /proc/{self.pid}/comm").stdout.strip()
        maps = guest.run(f"cat /proc/{self.pid}/maps").stdout
        self.code = [(range(int(start, 16), int(end, 16)), int(offset, 16), path)
                     for start, end, offset, path
                     in re.findall(r"(?m)^(\w+)-(\w+) r-xp (\w+) \S+ \d+ +(/.*)", maps)]
        self.program = f"/opt/{name}"
        self.symbols = Symbols(subprocess.check_output(["nm", f"{root}{self.program}"], text=True))
        self.is_static = len(self.code) == 1

    def is_at(self, frame, ip):
        """Whether `frame` has the file and offset of `ip`, and in the program its function."""
        for addresses, first, path in self.code:
            if ip in addresses:
                offset = ip - addresses.start + first
                names = self.symbols.names_at(ip if self.is_static else offset)
                return frame[::2] == (offset, path) and (
                    path != self.program or frame.symbol in names or frame.symbol.endswith("@plt"))
        return False


class Recording(NamedTuple):
    path: str
    processes: dict  # by the guest's name, then by pid
    # Between these times the guests ran the programs, and no shell.
    start: float
    end: float


@pytest.fixture(scope="module")
def recording(host, guests, guest_root):
    path = host.shared / "programs.data"
    job = host.spawn(["kvmprof", "record", "--vm=stock", "--vm=newer", "--call-graph=dwarf",
                      "-o", path, "--", "sh", "-c", f"touch {path}.started; exec sleep 600"])
    try:
        host.run(f"until [ -e {path}.started ]; do sleep 0.2; done")
        processes = {}
        for guest in guests:
            guest.run("; ".join(f"/opt/{name} /run/{name} & until [ -s /run/{name} ]; "
                                "do sleep 0.01; done" for name in PROGRAMS))
            running = [Process(guest, guest_root, name) for name in PROGRAMS]
            processes[guest.name] = {process.pid: process for process in running}
        times = host.run(f"sleep 0.5; cat /proc/uptime; sleep {SECONDS}; cat /proc/uptime")
    finally:
        job.send_signal(signal.SIGINT)
        for guest in guests:
            guest.run("killall static dynamic; rm -f /run/static /run/dynamic")
        print(job.wait(status=None).stderr)
    return Recording(path, processes, *map(float, times.stdout.split()[::2]))


def fault_of(sample, ip, process, kernel):
    if process is None or sample.comm != process.comm:
        return "process"
    first = sample.frames[0]
    if not (first.symbol in kernel.names_at(ip) if ip >= KERNEL_HALF else process.is_at(first, ip)):
        return "function"
    in_kernel = [frame.symbol for frame in sample.frames if frame.ip >= KERNEL_HALF]
    in_program = [frame.symbol if frame.symbol in OWN_FUNCTIONS else "L"
                  for frame in sample.frames[len(in_kernel):]]
    if in_kernel and not KERNEL_ENTRY.match(in_kernel[-1]):
        return "kernel stack"
    if not TRUE_STACK.fullmatch(" ".join(in_program)) or any(
            handler in in_kernel and (in_program[0] != "L" or caller not in in_program)
            for handler, caller in CALLERS.items()):
        return "user stack"
    return None


@pytest.mark.parametrize("unwinder, files", [
    ("builtin", "given"), ("libunwind", "given"), ("builtin", "recorded")])
@pytest.mark.parametrize("index", [0, 1], ids=["stock", "newer"])
def test_process_function_and_whole_stack(recording, guests, guest_root, kvmprof, index, unwinder,
                                          files, tmp_path):
    """Every sample counts, unless its stack proves that it is of a kernel thread."""
    guest = guests[index]
    kernel = Symbols(guest.kallsyms.read_text())
    script = ["script", "-i", recording.path, "--vm", guest.name, "--no-inline",
              "--time", f"{recording.start},{recording.end}",
              # The guests have this machine's C library, which an empty --symfs hides.
              f"--guestroot={guest.name}={guest_root}" if files == "given"
              else f"--symfs={tmp_path}", "--unwinder", unwinder]
    samples = script_samples(kvmprof(*script).stdout)
    tasks = kvmprof(*script, "-G", "-F", "guest_pid,guest_tid,ip").stdout.splitlines()

    faults, paths = Counter(), set()
    for sample, (pid, tid, ip) in zip(samples, map(str.split, tasks), strict=True):
        if {"do_idle", "kthread"} & set(sample.stack):
            continue
        process = recording.processes[guest.name].get(int(pid)) if pid == tid != "-" else None
        fault = fault_of(sample, int(ip, 16), process, kernel)
        faults[fault] += 1
        if fault:
            print(f"wrong {fault}: {sample.comm} {pid}:", *sample.stack)
        else:
            paths.update((sample.comm, name) for name in sample.stack)
    print(f"{guest.name}: {faults[None]} of {faults.total()} right")
    assert faults.total() >= 100
    assert faults[None] >= 0.95 * faults.total()
    assert paths >= {(name, function) for name in PROGRAMS for function in ("spin_leaf", *CALLERS)}


def test_no_guest_files_leaves_only_paths(host, guests, kvmprof):
    path = host.shared / "bare.data"
    with guests[0].working():
        host.run(f"kvmprof record -N --vm stock -g --no-guest-files -o {path} -- sleep 1")
    frames = [frame for sample in script_samples(kvmprof("script", "-i", path).stdout)
              for frame in sample.frames if frame.dso == "/guest_workload"]
    assert len(frames) > 20 and {frame.symbol for frame in frames} == {"[unknown]"}


def test_perf_shows_as_many_samples(recording, kvmprof, perf):
    # perf hides guest samples unless it has some guest option.
    shown = perf("script", "-i", recording.path, "--guestkallsyms", "/dev/null", "--no-inline")
    ours = script_samples(kvmprof("script", "-i", recording.path).stdout)
    assert len(script_samples(shown.stdout)) == len(ours) == len(raw_samples(perf, recording.path))


def test_build_ids_are_those_of_the_guests_files(recording, guest_root, kvmprof):
    listed = kvmprof("buildid-list", "-i", recording.path).stdout.splitlines()
    for process in recording.processes["newer"].values():
        for path in (process.program, *(path for *_, path in process.code if "libc" in path)):
            assert f"{build_id(f'{guest_root}{path}')} {path}" in listed
