"""`record -e intel_pt//` against a stand-in for the hardware. perf decodes what was written."""

import os
import random
import re
import signal
import struct
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support.played_pt import PlayedBuffer, visit, write_sysfs
from support.recording import build_id, finish, wait_until
from support.tool import SANITIZER_OPTIONS, Tool

SAMPLE, AUX, ITRACE_START = 9, 11, 12
VISITS = random.Random(1).choices(["writer", "reader", "called"], k=600)


@pytest.fixture(scope="module")
def program(compile_program):
    return compile_program("known_accesses", "-no-pie")


@pytest.fixture(scope="module")
def symbols(program):
    lines = subprocess.run(["nm", "-S", program], capture_output=True, text=True, check=True).stdout
    return {name: (int(start, 16), int(size, 16))
            for start, size, name in re.findall(r"(?m)^(\w+) (\w+) . (\w+)$", lines)}


class Machine:
    """One with Intel PT, on which the program is recorded while it waits."""

    def __init__(self, unshare, kvmprof, library, program, symbols):
        self.unshare, self.kvmprof, self.program, self.symbols = unshare, kvmprof, program, symbols
        self.folder = kvmprof.folder
        write_sysfs(self.folder / "devices")
        self.prefix = ("-m", "sh", "-c", "mount --bind devices /sys/bus/event_source/devices && "
                       f'LD_PRELOAD={library} exec "$@"', "sh", kvmprof.path)
        self.env = {"STAND_IN": str(self.folder), "ASAN_OPTIONS":
                    SANITIZER_OPTIONS.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"}

    def run(self, *arguments, status=0):
        return self.unshare(*self.prefix, *arguments, env=self.env, status=status)

    def start(self, *options, cpu=0, **popen):
        self.recorder = self.unshare.popen(*self.prefix, "record", *options, self.program, "wait",
                                           env=self.env, stdin=subprocess.PIPE, **popen)

        def find_map():
            assert self.recorder.poll() is None, self.recorder.stderr.read()
            text = self.kvmprof("script", "--ns", "--show-mmap-events", status=None).stdout
            return re.search(r"(\d+)\.(\d+): +PERF_RECORD_MMAP2 (\d+)/.*libc", text)
        wait_until(find_map)
        seconds, nanoseconds, pid = find_map().groups()
        self.time, self.pid, self.cpu = int(seconds + nanoseconds), int(pid), cpu
        self.buffer = PlayedBuffer(self.folder / f"buffer{cpu}")
        self.notice(ITRACE_START, struct.pack("<II", self.pid, self.pid))

    def ids(self):
        return [int(id) for id in re.findall(rf"(?m)^id {self.cpu} (\d+)", self.log)]

    def notice(self, kind, body):
        self.time += 1
        trailer = struct.pack("<IIQ", self.pid, self.pid, self.time)
        if self.cpu >= 0:
            trailer += struct.pack("<Q", self.cpu)
        self.buffer.record(kind, body + trailer + struct.pack("<Q", self.ids()[-1]))

    def packets(self, functions):
        self.time += 10 * len(functions)
        return b"".join(visit(self.symbols[name][0], self.time + 10 * (i + 1 - len(functions)))
                        for i, name in enumerate(functions))

    @property
    def log(self):
        return (self.folder / "log").read_text()


@pytest.fixture
def machine(kvmprof, require, compile_program, program, symbols):
    require(os.geteuid() == 0, "to change sysfs needs root")
    library = compile_program("intel_pt_stand_in", "-shared", "-fPIC")
    with closing(Tool(Path("unshare"), kvmprof.folder)) as unshare:
        yield Machine(unshare, kvmprof, library, program, symbols)


def decoded(perf, *options, **more):
    """The functions in which the trace begins, and the commands that ran them."""
    text = perf("script", "--itrace=be", "-F", "comm,ip,sym,addr", *options, **more).stdout
    assert "error" not in text
    found = re.findall(r"(?m)^ *(\S+) +0 \[unknown\] => +\w+ (\w+)", text)
    assert {comm for comm, _ in found} == {"known_accesses"}, text[:2000]
    return [name for _, name in found]


@pytest.mark.parametrize("way", ["cpus", "unprivileged", "thread", "compressed", "pipe"])
def test_perf_decodes_a_trace_that_wraps(machine, perf, program, tmp_path, way):
    options = {"thread": ["--per-thread"], "compressed": ["-z"], "pipe": ["-o", "-"]}.get(way, [])
    if way == "unprivileged":
        machine.env["STAND_IN_UNPRIVILEGED"] = "1"
    with (tmp_path / ("perf.data" if way == "pipe" else "stdout")).open("ab") as stdout:
        machine.start("-e", "intel_pt//u", "-m", "8,2", *options, cpu=-1 if way == "thread" else 0,
                      stdout=stdout)
    trace = machine.packets(VISITS)
    for start in range(0, len(trace), 36 * 201):  # whole visits, and no multiple of 8
        machine.buffer.trace(trace[start:start + 36 * 201])
    assert "gap" not in finish(machine.recorder)
    # perf 6.1 loses its place among the pieces of a pipe that was saved as a file.
    piped = {"input": (tmp_path / "perf.data").read_bytes()} if way == "pipe" else {}
    assert decoded(perf, "-i", "-" if piped else "perf.data", **piped) == VISITS
    assert ("open 1 -1 " in machine.log) == (way not in ("unprivileged", "thread"))
    if way != "pipe":
        assert "contains AUX area data" in perf("report", "--header-only").stdout
        assert build_id(program) in perf("buildid-list").stdout


def test_the_events_are_those_of_perf_on_a_skylake(machine, installed_perf):
    machine.run("record", "-e", "intel_pt//", "-g", "-I", "--switch-events", "true")
    trace, switches = installed_perf("evlist", "-v").stdout.splitlines()[:2]
    assert ("config: 0x300e601, { sample_period, sample_freq }: 1, "
            "sample_type: IP|TID|TIME|CPU|IDENTIFIER,") in trace
    assert "aux_watermark: 1048576" in trace and "context_switch" not in trace
    assert "context_switch: 1" in switches and "disabled" not in switches
    assert "map 0 4194304 whole" in machine.log
    dump = " ".join(installed_perf("report", "-D").stdout.split())
    for fact in ("PMU Type 99", "Time Shift 3", "Time Zero 1000", "TSC bit 0x400",
                 "NoRETComp bit 0x800", "Have sched_switch 3", "Per-cpu maps 1", "MTC bit 0x200",
                 "CYC bit 0x2", "Max non-turbo ratio 24", "PERF_RECORD_TIME_CONV"):
        assert fact in dump


def test_a_full_buffer_is_told_and_tracing_goes_on(machine, installed_perf):
    machine.start("-e", "intel_pt//u", "-m", ",2")
    machine.notice(AUX, struct.pack("<QQQ", 0, 0, 1))
    wait_until(lambda: "enable 0" in machine.log)
    machine.buffer.trace(machine.packets(VISITS[:3]))
    assert "1 gap where its buffer was full" in finish(machine.recorder)
    assert "AUX data lost 1 times" in installed_perf("script", "--itrace=b").stderr
    assert machine.log.split("disable 0")[-1].count("enable") == 0


def test_snapshots_keep_the_end(machine, perf):
    machine.start("-e", "intel_pt/psb_period=0/u", "-Se", "-m", ",1")
    assert "map 0 4096 overwritten" in machine.log
    machine.buffer.overwrite(machine.packets(VISITS[:20]))
    machine.recorder.send_signal(signal.SIGUSR2)
    wait_until(lambda: re.search(r"(?s)disable 0.*enable 0", machine.log))
    machine.buffer.overwrite(machine.packets(VISITS[20:]))
    finish(machine.recorder)
    assert decoded(perf) == VISITS[:20] + VISITS[-(4096 // 36):]


def test_a_recording_without_a_snapshot_says_so(machine):
    assert "SIGUSR2" in machine.run("record", "-e", "intel_pt//u", "-S", "true").stderr


def test_samples_hold_the_trace(machine, perf):
    machine.start("--aux-sample=8192", "-e", "{intel_pt//u,faults/period=1/u}", "--sample-cpu")
    trace = machine.packets(VISITS[:10])
    machine.buffer.record(SAMPLE, struct.pack(
        "<QQIIQQQ", machine.ids()[-1], machine.symbols["main"][0], machine.pid, machine.pid,
        machine.time + 1, 0, len(trace)) + trace, misc=2)
    finish(machine.recorder)
    assert "map 0 8192 overwritten" in machine.log
    attrs = perf("evlist", "-v").stdout
    assert "config: 0xe601" in attrs and "aux_sample_size: 8192" in attrs
    assert decoded(perf) == VISITS[:10]


def test_filters_get_offsets_for_symbols(machine, installed_perf, program, symbols):
    machine.run("record", "-e", "intel_pt//u", "--filter", f"filter main @ {program}",
                "--filter", f"tracestop writer/called@{program}", "true")
    (main, size), (writer, _), called = (symbols[name] for name in ("main", "writer", "called"))
    base = 0x400000
    expected = (f"filter {main - base:#x}/{size:#x}@{program},"
                f"stop {writer - base:#x}/{sum(called) - writer:#x}@{program}")
    assert f"filter {expected}\n" in machine.log
    assert expected in installed_perf("report", "-D").stdout


def test_filters_find_the_kernels_symbols(machine, require):
    start = re.search(r"(?m)^(\w+) T schedule$", Path("/proc/kallsyms").read_text())[1]
    require(int(start, 16), "the kernel hides its addresses", optional=True)
    machine.run("record", "-e", "intel_pt//k", "--filter", "filter schedule / 0x20", "true")
    assert f"filter filter 0x{start}/0x20\n" in machine.log


@pytest.mark.parametrize("options, status, message", [
    ("-e intel_pt/mtc_period=1/", 1, "only 0, 3, 6, 9"),
    ("-e intel_pt/ptw/", 1, "lacks 'ptw'"),
    ("-e intel_pt//,intel_pt//u", 2, "only one"),
    ("-e {faults,intel_pt//}", 2, "first in its group"),
    ("-e intel_pt// --off-cpu", 2, "--off-cpu"),
    ("-e intel_pt// --switch-output=1s", 2, "--snapshot"),
    ("-e intel_pt// --overwrite", 2, "--snapshot"),
    ("-e intel_pt// -m ,1", 2, "two pages"),
    ("-e intel_pt// -S64K -m ,2", 2, "raise the second size"),
    ("-e intel_pt// --aux-sample", 2, "group"),
    ("-e intel_pt// --filter start+0x10", 2, "tracestop"),
    ("-e intel_pt// --filter filter+0x10", 2, "covers nothing"),
    ("-e intel_pt// --filter filter+nothing@/bin/sh", 1, "no symbol 'nothing'"),
    ("-e intel_pt// --filter filter+1/1,filter+2/1,filter+3/1", 1, "room for 2 filters"),
    ("-e faults -S", 2, "intel_pt"),
])
def test_refusal_says_why(machine, tmp_path, options, status, message):
    words = [word.replace("+", " ") for word in options.split()]
    assert message in machine.run("record", *words, "touch", "ran", status=status).stderr
    assert not (tmp_path / "ran").exists() and not (tmp_path / "perf.data").exists()
