"""The options of `record`, and each form of its output."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.recording import (
    CLOCK, build_id, finish, in_function, samples, start_recording, summary, wait_until)
from support.tool import Tool

pytestmark = pytest.mark.usefixtures("may_sample_kernel")


@pytest.fixture
def waiting_spinner(spinner, tmp_path):
    """Starts a spinner that goes to work when finish() is called on it."""
    tool = Tool(spinner, tmp_path)

    def start(*arguments):
        process = tool.popen(*arguments, stdin=subprocess.PIPE)
        assert process.stdout.readline() == "ready\n"
        return process
    yield start
    tool.close()


@pytest.mark.parametrize("form", ["file", "pipe"])
@pytest.mark.parametrize("compression", [[], ["-z"], ["-z9"]])
def test_perf_reads_each_form(kvmprof, perf, spinner, tmp_path, form, compression):
    output = ["-o", "-"] if form == "pipe" else []
    result = kvmprof("record", *CLOCK, "-g", *compression, *output, "--", spinner, 200, text=False)
    if form == "pipe":
        assert "ready" in result.stderr
        read = samples(perf, "-i", "-", input=result.stdout)
    else:
        assert (tmp_path / "perf.data").stat().st_mode & 0o777 == 0o600
        read = samples(perf)
    assert summary(result.stderr) == (len(read), 0, 0)
    assert len(in_function("leaf", read)) > 100
    assert ["leaf", "outer", "work", "main"] in [sample.stack[:4] for sample in read]


def test_compression_shrinks_the_file(kvmprof, spinner, tmp_path):
    for options in (["-o", "plain"], ["-o", "packed", "-z"]):
        kvmprof("record", "-g", "-F", 10000, *options, spinner, 300)
    assert (tmp_path / "packed").stat().st_size < (tmp_path / "plain").stat().st_size / 3


def test_default_event_is_cycles_or_says_why_not(kvmprof, perf, spinner):
    stderr = kvmprof("record", spinner, 50).stderr
    event, = perf("evlist").stdout.split()
    assert event == ("cpu-clock" if "using cpu-clock" in stderr else "cycles")
    assert "exclude_guest" not in perf("evlist", "-v").stdout


def test_kernel_samples_have_names(kvmprof, perf):
    kvmprof("record", *CLOCK, "dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=50")
    names = {line.split()[2] for line in Path("/proc/kallsyms").read_text().splitlines()}
    kernel = [s.stack[0] for s in samples(perf) if s.frames[0].dso == "[kernel.kallsyms]"]
    assert len(kernel) > 10 and set(kernel) <= names


def test_children_are_followed_unless_told_not_to(kvmprof, perf, spinner):
    command = ["sh", "-c", f"{spinner} 100 1; {spinner} 100; true"]
    kvmprof("record", *CLOCK, *command)
    read = in_function("leaf", samples(perf))
    assert (len({s.pid for s in read}), len({s.tid for s in read})) == (2, 3)
    kvmprof("record", *CLOCK, "-i", *command)
    assert "spinner" not in {sample.comm for sample in samples(perf)}


def test_running_processes_are_recorded_until_they_end(kvmprof, perf, waiting_spinner):
    targets = [waiting_spinner(100, 2), waiting_spinner(100)]
    recorder = start_recording(kvmprof, *CLOCK, "-p", ",".join(str(t.pid) for t in targets))
    for process in (*targets, recorder):
        finish(process)
    read = in_function("leaf", samples(perf))
    assert {(s.comm, s.pid) for s in read} == {("spinner", target.pid) for target in targets}
    assert len({s.tid for s in read}) == 4


def test_one_thread(kvmprof, perf, waiting_spinner):
    target = waiting_spinner(100, 2)
    tid = max(map(int, os.listdir(f"/proc/{target.pid}/task")))
    recorder = start_recording(kvmprof, *CLOCK, "-t", tid, "--", "sleep", 1000)
    finish(target)
    finish(recorder)
    read = samples(perf)
    assert {sample.tid for sample in read} == {tid} and in_function("leaf", read)


def test_five_thousand_threads(kvmprof, perf, waiting_spinner, require):
    target = waiting_spinner(100, 1, 5000)
    recorder = start_recording(kvmprof, *CLOCK, "-p", target.pid)
    finish(target)
    _, stderr = recorder.communicate()
    require("cannot record" not in stderr or "ulimit -n" not in stderr, stderr, optional=True)
    assert recorder.returncode == 0, stderr
    assert len({sample.tid for sample in in_function("leaf", samples(perf))}) == 2


def test_storm_of_short_processes(kvmprof, perf):
    result = kvmprof("record", *CLOCK, "sh", "-c", "for i in $(seq 1000); do /bin/true; done")
    assert summary(result.stderr).lost == 0
    events = perf("script", "--show-task-events").stdout
    assert events.count("PERF_RECORD_COMM exec: true:") == 1000


@pytest.mark.parametrize("options, expected", [
    (["-F99"], ["sample_freq }: 99,", "freq: 1", "PERIOD"]),
    (["-c", 250000], ["sample_freq }: 250000,", "sample_type: IP|TID|TIME,"]),
    (["-c", 250000, "-P"], ["sample_type: IP|TID|TIME|PERIOD,"]),
    (["-T"], ["TIME"]),
    (["-d"], ["ADDR", "DATA_SRC", "mmap_data: 1"]),
    (["-R"], ["RAW", "CPU"]),
    (["--sample-cpu"], ["CPU"]),
    (["--call-graph", "fp,2"], ["CALLCHAIN", "sample_max_stack: 2"]),
    (["-m", 16], []),
    (["-m", "300K"], []),
])
def test_option_reaches_the_attr(kvmprof, perf, spinner, options, expected):
    result = kvmprof("record", "-e", "cpu-clock", *options, spinner, 100)
    attr = perf("evlist", "-v").stdout
    assert [text for text in expected if text not in attr] == []
    assert len(perf("script", "-G", "-F", "tid").stdout.split()) == summary(result.stderr).host > 0


def test_period_counts_software_events(kvmprof):
    every, tenth = (summary(kvmprof("record", "-e", "page-faults", "-c", period, "ls").stderr).host
                    for period in (1, 10))
    assert 0 < tenth < every / 5


def test_frequency_is_held_to_the_limit(kvmprof):
    assert "kernel.perf_event_max_sample_rate" in kvmprof("record", "-F", 10**9, "true").stderr


def test_several_events_keep_their_samples_apart(kvmprof, perf, spinner):
    kvmprof("record", "-e", "{cpu-clock/freq=1000/,page-faults/period=1/}",
            "-e", "task-clock/period=5000000/", spinner, 200, 1)
    periods = {}
    for sample in samples(perf):
        periods.setdefault(sample.event.split("/")[0], set()).add(sample.period)
    assert periods == {"cpu-clock": {1000000}, "page-faults": {1}, "task-clock": {5000000}}
    assert perf("evlist", "-g").stdout.startswith("{cpu-clock")


def test_leader_reads_its_group(kvmprof, perf, spinner):
    kvmprof("record", "-e", "{cpu-clock,task-clock}:S", "-F", 1000, spinner, 200)
    total = sum(sample.period for sample in samples(perf) if sample.event.startswith("task-clock"))
    assert total > 150e6


@pytest.mark.parametrize("output", ["perf.data", "-"])
def test_tracepoints(kvmprof, perf, tracefs, output):
    result = kvmprof("record", "-e", "sched:sched_process_e*", "-o", output, "/bin/true",
                     text=False)
    text = perf("script", "-i", output, input=result.stdout).stdout
    assert "sched:sched_process_exec: filename=/bin/true" in text
    assert "sched:sched_process_exit: comm=true" in text


def test_delay_skips_samples_but_not_maps(kvmprof, perf, spinner):
    recorder = start_recording(kvmprof, *CLOCK, "-D", 300, "-k", "mono", spinner, 600_000)
    wait_until(lambda: in_function("leaf", samples(kvmprof)))
    recorder.terminate()
    finish(recorder, 128 + signal.SIGTERM)
    text = perf("script", "--show-task-events").stdout
    started = float(re.search(r"([\d.]+): PERF_RECORD_COMM exec", text)[1])
    assert float(in_function("leaf", samples(perf))[0].time) > started + 0.29


def test_clock(kvmprof, perf, spinner):
    before = time.time()
    kvmprof("record", *CLOCK, "-k", "CLOCK_REALTIME", spinner, 50)
    assert before < float(samples(perf)[0].time) < time.time()
    assert "clockid: realtime" in perf("report", "--header-only").stdout


def test_switch_events(kvmprof, perf):
    kvmprof("record", "--switch-events", "sleep", 0.01)
    text = perf("script", "--show-switch-events").stdout
    assert "PERF_RECORD_SWITCH OUT" in text and "PERF_RECORD_SWITCH IN" in text


def test_buildid_mmap(kvmprof, perf, spinner, waiting_spinner):
    target = waiting_spinner(50)
    recorder = start_recording(kvmprof, *CLOCK, "--buildid-mmap", "-p", target.pid)
    finish(target)
    finish(recorder)
    of_running = perf("script", "--show-mmap-events").stdout
    kvmprof("record", *CLOCK, "--buildid-mmap", spinner, 50)
    kernel = perf("buildid-list", "-k").stdout.strip()
    for text in (of_running, perf("script", "--show-mmap-events").stdout):
        assert re.search(rf"MMAP2 .*<{build_id(spinner)}>.* {spinner}", text)
        assert re.search(rf"MMAP2 .*<{kernel}>.* \[kernel.kallsyms\]_text", text)
        assert " leaf+" in text


def test_header(kvmprof, perf):
    kvmprof("record", "-F99", "true")
    header = perf("report", "--header-only").stdout
    assert f"# hostname : {os.uname().nodename}" in header
    assert f"# os release : {os.uname().release}" in header
    assert re.search(r"# cmdline : .*record -F99 true", header)


def test_quiet(kvmprof):
    assert kvmprof("record", "-q", "echo", "hello") == ("hello\n", "", 0)


@pytest.mark.parametrize("options, file, excluded", [
    ([], "perf.data.guest", ["exclude_host"]),
    (["--host"], "perf.data.kvm", []),
    (["--host", "--no-guest"], "perf.data.host", ["exclude_guest"]),
])
def test_kvm_spelling(kvmprof, perf, spinner, options, file, excluded):
    result = kvmprof("kvm", *options, "record", *CLOCK, spinner, 50)
    attr = perf("evlist", "-v", "-i", file).stdout
    assert re.findall(r"exclude_(?:host|guest)", attr) == excluded
    assert (summary(result.stderr).host == 0) == (excluded == ["exclude_host"])


@pytest.mark.parametrize("options, status, message", [
    (["--call-graph", "lbr,8"], 2, "lbr"),
    (["--call-graph", "dwarf,65536"], 2, "65528"),
    (["-g", "--user-callchains", "--kernel-callchains"], 2, "give one"),
    (["--call-graph", "fp,later"], 2, "later"),
    (["--call-graph", "fp,65535"], 1, "kernel.perf_event_max_stack"),
    (["-F", 0], 2, "-F"),
    (["-F", 99, "-c", 1000], 2, "-F and -c"),
    (["-m", "lots"], 2, "lots"),
    (["-z23"], 2, "22"),
    (["-k", "sundial"], 2, "sundial"),
    (["-u", "no such user"], 2, "no such user"),
    (["-e", "no-such-event"], 2, "no-such-event"),
    (["-p", 2**22 + 1], 1, "no process"),
    (["-C", 4000], 1, "CPU 4000"),
    (["-G", "no/such/group"], 1, "cgroup"),
    (["-o", "no/such/folder"], 1, "no/such/folder"),
    (["--guestkallsyms", "missing"], 1, "missing"),
])
def test_refusal_runs_nothing(kvmprof, tmp_path, options, status, message):
    assert message in kvmprof("record", *options, "touch", "ran", status=status).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("options, status, message", [
    (["--vm", "no such vm"], 1, "no VM matches 'no such vm'"),
    (["--vm", "no such vm", "-G", "group"], 2, "-G and --vm"),
    (["--vm", "no such vm", "--guest-unwind", "fp"], 2, "needs --vm and -g"),
    (["--guest-unwind", "dwarf"], 2, "choose from auto, orc, fp, scan")])
def test_wrong_options_for_vms(options, status, message, kvmprof):
    assert message in kvmprof("record", *options, "--", "true", status=status).stderr
