"""record --off-cpu, against a program that times its own waits. perf reads each recording."""

import re
import signal
import subprocess
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest

from support.exports import firefox_samples, folded_counts
from support.recording import finish, samples, start_recording, wait_until

pytestmark = pytest.mark.usefixtures("may_sample_kernel")


@pytest.fixture(scope="module")
def program(compile_program):
    return compile_program("known_waits", "-pthread")


@pytest.fixture
def sleeper(compile_program):
    """/proc tells no frame pointer, so its unwind tables must not need one."""
    program = compile_program("known_waits", "-pthread", "-fomit-frame-pointer")
    with subprocess.Popen([program, "stay"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as it:
        it.stdout.readline()
        calls = list(Path(f"/proc/{it.pid}/task").glob("*/syscall"))
        wait_until(lambda: all(call.read_text().startswith("0 ") for call in calls))
        yield it


def own_figures(text):
    return {name: int(value) for name, value in map(str.split, text.splitlines())}


def waits(perf, *arguments):
    return [sample for sample in samples(perf, *arguments) if sample.event == "offcpu-time"]


def time_in(function, among):
    return sum(sample.period for sample in among if function in sample.stack)


@pytest.mark.parametrize("options", [(), ("--call-graph", "dwarf"), ("--user-callchains",)])
def test_waits_have_their_times_and_stacks(kvmprof, perf, program, options):
    own = own_figures(kvmprof("record", "--off-cpu", *options, program).stdout)
    found = waits(perf)
    assert time_in("long_nap", found) == pytest.approx(own["long_nap"], rel=0.1)
    # These two share samples, in proportion to their times.
    pooled = own["brief_nap"] + own["short_nap"]
    both = time_in("brief_nap", found) + time_in("short_nap", found)
    assert both == pytest.approx(pooled, rel=0.1)
    assert time_in("short_nap", found) == pytest.approx(own["short_nap"], abs=pooled / 4)
    assert time_in("never_wakes", found) == pytest.approx(own["elapsed"], rel=0.15)
    for reader in (perf, kvmprof):
        text = reader("report", "--stdio", "--no-children", "-g", "none", "-s", "sym").stdout
        first = re.findall(r"\d%\s+\[\.\] (\w+)", text.split("offcpu-time")[1])[:2]
        assert set(first) == {"sleep_for", "take_byte"}


def test_a_thread_that_switches_often_gives_few_samples(kvmprof, perf, program):
    result = kvmprof("record", "--off-cpu", "-m", "16M", "taskset", "-c", "0",
                     program, "rally", 20000)
    own, found = own_figures(result.stdout), [it for it in waits(perf) if it.comm == "known_waits"]
    assert len(found) < 2 * own["elapsed"] / 1e7 + 20
    of_main = sum(it.period for it in found if it.tid == it.pid and "take_byte" in it.stack)
    assert of_main < own["elapsed"]
    assert sum(it.period for it in found if it.tid == it.pid) > 0.7 * own["away"]


def test_no_wait_spans_lost_records(kvmprof, perf, program):
    recorder = start_recording(kvmprof, "--off-cpu", "-m", "1", "sh", "-c",
                               f"read go; {program} rally 20000; sleep 0.5; echo; read end",
                               stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    recorder.send_signal(signal.SIGSTOP)
    recorder.stdin.write("\n")
    recorder.stdin.flush()
    assert [recorder.stdout.readline().split()[:1] for _ in range(3)] == [["away"], ["elapsed"], []]
    recorder.send_signal(signal.SIGCONT)
    recorder.stdin.write("\n")
    assert "offcpu-time lacks the times" in finish(recorder)
    # The rally's threads ended, unseen, half a second before the recorder could look again.
    assert all(it.period < 4e8 for it in waits(perf) if it.comm == "known_waits")


@pytest.mark.parametrize("whole_machine", [False, True])
def test_threads_that_sleep_throughout(kvmprof, perf, sleeper, whole_machine):
    target = (("-a", "-F", "99", "-m", "32M") if whole_machine
              else ("-p", sleeper.pid, "--call-graph", "dwarf"))
    kvmprof("record", "--off-cpu", "-N", *target, "sleep", "0.5")
    stacks = folded_counts(kvmprof("export", "--wall-clock", "--pid", sleeper.pid).stdout)
    assert len({stack[0] for stack in stacks}) == len(stacks) == 2
    assert all("take_byte" in stack and time > 4.5e5 for stack, time in stacks.items())
    assert all(any("read" in frame for frame in stack) for stack in stacks)
    assert whole_machine or any("never_wakes" in stack for stack in stacks)
    assert len({it.tid for it in waits(perf, "--pid", sleeper.pid)}) == 2


def test_each_file_of_a_series_has_the_sleepers(kvmprof, installed_perf, sleeper, tmp_path):
    recorder = start_recording(kvmprof, "--off-cpu", "-p", sleeper.pid, "--switch-output", "1s")
    wait_until(lambda: len(list(tmp_path.glob("perf.data.2*"))) >= 2)
    recorder.send_signal(signal.SIGINT)
    finish(recorder)
    for path in sorted(tmp_path.glob("perf.data.2*"))[:2]:
        assert time_in("take_byte", waits(installed_perf, "-i", path)) > 0


def test_top_shows_sleepers(kvmprof, sleeper):
    top = kvmprof.popen("top", "--stdio", "--off-cpu", "-d", "0.5", "-p", sleeper.pid,
                        stdout=subprocess.PIPE)
    shows_sleeper = any("take_byte" in line for line in islice(top.stdout, 2000))
    top.send_signal(signal.SIGINT)
    finish(top)
    assert shows_sleeper


def test_a_clock_that_leaves_out_the_kernel_is_noted(kvmprof, program):
    kvmprof("record", "--off-cpu", "-e", "cpu-clock:u", program)
    assert "cpu-clock:u leaves out a part" in kvmprof("export", "--wall-clock").stderr


def test_wall_clock_time_adds_up_for_each_thread(kvmprof, program, tmp_path):
    own = own_figures(kvmprof("record", "--off-cpu", "-g", "-F", "1000", program).stdout)
    stacks = folded_counts(kvmprof("export", "--wall-clock").stdout)
    threads = Counter()
    for stack, microseconds in stacks.items():
        threads[stack[0]] += microseconds
    assert list(threads.values()) == pytest.approx([own["elapsed"] / 1e3] * 2, rel=0.15)
    running = {stack: time for stack, time in stacks.items() if stack[1] != "[waiting]"}
    assert sum(time for stack, time in running.items() if "work" in stack) > 7e4
    assert sum(time for stack, time in running.items() if "long_nap" in stack) < 1e4

    kvmprof("export", "--wall-clock", "-o", "wall.json")
    naps = [it for it in firefox_samples(tmp_path / "wall.json")
            if "long_nap" in it.stack and it.category == "Waiting"]
    assert len(naps) == pytest.approx(own["long_nap"] / 1e6, rel=0.1)

    kvmprof("export", "--wall-clock", "-o", "wall.svg")
    picture = (tmp_path / "wall.svg").read_text()
    seconds = max(map(float, re.findall(r"<title>long_nap\n.*%, ([\d.]+) s<", picture)))
    assert seconds == pytest.approx(own["long_nap"] / 1e9, rel=0.1)
    assert ">waiting</text>" in picture


def test_what_wall_clock_time_needs(kvmprof):
    kvmprof("record", "-e", "cpu-clock", "true")
    assert "record with --off-cpu" in kvmprof("export", "--wall-clock", status=1).stderr
    kvmprof("record", "--off-cpu", "-e", "faults", "true")
    assert "-e cpu-clock" in kvmprof("export", "--wall-clock", status=1).stderr
