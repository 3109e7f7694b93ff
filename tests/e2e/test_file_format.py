"""Each form of recording, written by either tool and read by both."""

import gzip
import os
import re
import signal
import struct
import time

import pytest

from support import crafted
from support.recording import in_function, samples

BUSY = ["sh", "-c", "i=0; while [ $i -lt 60000 ]; do i=$((i+1)); done"]
SAMPLES = ["script", "-F", "tid,time,event,period,ip", "--ns"]


def record(tool, *options):
    """Records BUSY into perf.data; after "-o -" that holds the pipe's bytes."""
    quick = ["--no-bpf-event"] if tool.path.name == "perf" else []
    output = tool("record", "-N", "-o", "perf.data", *quick, *options, "--", *BUSY,
                  text=False).stdout
    if "-" in options:
        (tool.folder / "perf.data").write_bytes(output)


@pytest.mark.parametrize("form", [[], ["-z"], ["-o", "-"], ["-z", "-o", "-"]], ids=" ".join)
@pytest.mark.parametrize("writer", ["perf", "kvmprof"])
def test_both_tools_see_the_same_samples(request, perf, kvmprof, writer, form):
    record(request.getfixturevalue(writer), "-e", "cpu-clock:u,page-faults:u", *form)
    expected = perf(*SAMPLES).stdout
    assert "cpu-clock:u" in expected and "page-faults:u" in expected
    perf.assert_same(kvmprof(*SAMPLES).stdout, expected)
    if "-" in form:
        piped = (kvmprof.folder / "perf.data").read_bytes()
        perf.assert_same(kvmprof(*SAMPLES, "-i", "-", input=piped).stdout, expected)


@pytest.mark.parametrize("options", [[], ["-z"]], ids=" ".join)
def test_directory(perf, kvmprof, options):
    record(perf, "-e", "cpu-clock:u", "--threads", *options)
    assert (perf.folder / "perf.data/data.0").exists()
    expected = perf(*SAMPLES).stdout
    assert expected
    perf.assert_same(kvmprof(*SAMPLES).stdout, expected)


def test_both_tools_read_a_killed_recording(perf, kvmprof):
    recorder = kvmprof.popen("record", "-e", "cpu-clock:u", "--", "sh", "-c", "while :; do :; done")
    deadline = time.monotonic() + 60
    while not kvmprof(*SAMPLES, status=None).stdout and time.monotonic() < deadline:
        time.sleep(0.1)
    os.killpg(recorder.pid, signal.SIGKILL)
    recorder.wait()
    ours = kvmprof(*SAMPLES)
    assert "cpu-clock:u" in ours.stdout and "never finished" in ours.stderr
    # The event's name is in an extension, so perf makes one up.
    times = ["script", "-F", "time", "--ns"]
    theirs = perf(*times)
    assert theirs.stdout and kvmprof(*times).stdout.startswith(theirs.stdout)
    # The header's features follow the data, so there are none yet.
    assert [line for line in theirs.stderr.splitlines() if "HEADER_NRCPUS" not in line] == []


@pytest.mark.parametrize("writer", ["perf", "kvmprof"])
def test_descriptions_are_those_of_perf(request, perf, kvmprof, writer):
    record(request.getfixturevalue(writer), "-e", "{cpu-clock,page-faults}:u", "-e", "task-clock:u",
           "-k", "monotonic", "-z", "-g", *(["--user-callchains"] if writer == "perf" else []))
    for command in ("evlist", "evlist -v", "evlist -F", "evlist -g", "report --header-only",
                    "report --header-only -I", "report --stats"):
        expected = perf(*command.split()).stdout
        assert "cpu-clock" in expected
        perf.assert_same(kvmprof(*command.split()).stdout, expected, command)


@pytest.mark.parametrize("options", [
    "", "-z -g", "-o - -g", "--call-graph dwarf,1024", "--call-graph fp,defer", "--off-cpu",
    "--buildid-mmap --switch-events -d", "-e sched:sched_process_exec -e cpu-clock",
    "--switch-output=1K"])
def test_perf_has_no_word_on_our_files(perf, kvmprof, may_sample_kernel, tracefs, options):
    record(kvmprof, "-F", 200, *options.split())
    last = max(kvmprof.folder.glob("perf.data*"))
    # The last file of a series may lack samples, and `report` would say so.
    commands = ["script", "evlist", "buildid-list",
                "report --header-only" if "output" in options else "report --stdio --header"]
    for command in commands:
        assert perf(*command.split(), "-i", last).stderr == "", command


def test_perf_finds_the_end_of_a_pipes_features(installed_perf, kvmprof, require):
    """Only there does it join events for --group."""
    require(installed_perf.is_the_model, "a later perf has another mark", optional=True)
    record(kvmprof, "-e", "cpu-clock:u,task-clock:u", "-o", "-")
    report = installed_perf("report", "--stdio", "--group", "-i", "perf.data").stdout
    assert "cpu-clock:u, task-clock:u" in report


@pytest.mark.parametrize("options", [
    "-z -g", "-o - -z", "--threads", "--call-graph dwarf,1024", "-a",
    "-o - -e sched:sched_process_exec -e cpu-clock", "-e {cpu-clock,page-faults}:S",
    "--namespaces --all-cgroups --switch-events -s -d"])
def test_we_skip_nothing_in_perfs_files(perf, kvmprof, may_sample_kernel, tracefs, options):
    record(perf, "-F", 500, *options.split())
    for command in ("report", "buildid-list", "export --format folded -o -"):
        result = kvmprof(*command.split())
        assert result.stdout and not re.search("skipped|damaged|whole record", result.stderr)
    perf.assert_same(kvmprof(*SAMPLES, "-G").stdout, perf(*SAMPLES, "-G").stdout)


def test_stacks_that_perf_deferred(perf, kvmprof, spinner, may_sample_kernel, require):
    require(not perf.is_the_model, "perf 6.1 cannot defer stacks", optional=True)
    perf("record", "-N", "--no-bpf-event", "-o", "perf.data", "-e", "cpu-clock", "--call-graph",
         "fp,defer", spinner, 30)
    ours, theirs = ({it.time: it.stack[:4] for it in in_function("leaf", samples(tool))}
                    for tool in (kvmprof, perf))
    assert ours == theirs and ["leaf", "outer", "work", "main"] in ours.values()


def test_shares_of_time_need_the_first_and_last_sample(perf, kvmprof):
    """perf writes zeros for them."""
    record(perf, "-e", "cpu-clock:u", "-B")
    assert "give seconds" in kvmprof("report", "--time", "10%/2", status=1).stderr


def test_tracepoint_fields(perf, kvmprof, tracefs):
    for writer in (perf, kvmprof):
        writer("record", "-N", "-o", "perf.data", "-e", "sched:sched_switch,sched:*exec",
               "-e", "kmem:kmalloc", "--", "sleep", "0.01")
        expected = perf("script", "-F", "event,trace").stdout
        assert "sleep" in expected
        assert kvmprof("script", "-F", "event,trace").stdout == expected
        fields = ["evlist", "--trace-fields"]
        assert kvmprof(*fields).stdout == perf(*fields).stdout


def assert_same_build_ids(perf, ours, theirs):
    """A perf after 6.1 sorts them by name."""
    order = list if perf.is_the_model else sorted
    assert order(ours.splitlines()) == order(theirs.splitlines())


def test_build_ids(perf, kvmprof):
    record(perf, "-e", "cpu-clock:u")
    table = perf("buildid-list").stdout
    assert "libc.so" in table
    assert_same_build_ids(perf, kvmprof("buildid-list").stdout, table)
    libc, = (line for line in table.splitlines() if "libc.so" in line)
    assert libc in kvmprof("buildid-list", "-H").stdout.splitlines()

    build_id, path = libc.split()
    assert kvmprof("buildid-list", "-i", path).stdout == build_id + "\n"
    assert kvmprof("buildid-list", "-k").stdout == perf("buildid-list", "-k").stdout

    record(kvmprof, "-e", "cpu-clock:u", "-o", "-")
    assert libc in kvmprof("buildid-list").stdout.splitlines()


def test_injected_build_ids(perf, kvmprof):
    record(perf, "-e", "cpu-clock:u", "-B")
    perf("inject", "-b", "-i", "perf.data", "-o", "injected")
    # A later perf puts them into the header alone.
    assert "BUILD_ID" in perf("report", "--stats", "-i", "injected").stdout or not perf.is_the_model
    table = kvmprof("buildid-list", "-i", "injected").stdout
    assert "libc.so" in table
    assert_same_build_ids(perf, table, perf("buildid-list", "-i", "injected").stdout)
    assert "skipped" not in kvmprof("report", "-i", "injected").stderr


def test_what_is_no_recording_is_named(kvmprof):
    (kvmprof.folder / "perf.data").write_bytes(gzip.compress(b"PERFILE2"))
    assert "gzip" in kvmprof("evlist", status=1).stderr
    assert "no file called data" in kvmprof("evlist", "-i", ".", status=1).stderr
    assert "is empty" in kvmprof("evlist", "-i", "-", input="", status=1).stderr


@pytest.mark.parametrize("option, traits, is_listed", [
    ("--vm=web1", None, True), ("--v", None, True), ("--v=web1", None, True), ("-a", None, False),
    ("-a", b"\1", True), ("--vm", b"\0", False)])
def test_buildid_list_knows_when_to_look_for_guests_programs(kvmprof, tmp_path, option, traits,
                                                             is_listed):
    """Without traits, as the first release wrote them, only the command line tells."""
    identity = bytes(range(20))
    guest_map = struct.pack("<iQQQQ", 200, 1, 0x1000, 0x2000, 0) + crafted.string(b"/bin/app")
    data = crafted.extension(12, traits, time=0) if traits else b""
    data += crafted.extension(8, guest_map + struct.pack("<QB", 0, len(identity)) + identity)
    kvmprof("record", "-e", "cpu-clock:u", "-N", "--", "true", option)
    # The data section keeps its size, so that the features stay where they are.
    contents = bytearray((tmp_path / "perf.data").read_bytes())
    offset, size = struct.unpack_from("<QQ", contents, 40)
    contents[offset:offset + size] = (data + crafted.ROUND * size)[:size]
    (tmp_path / "perf.data").write_bytes(contents)
    assert (f"{identity.hex()} /bin/app" in kvmprof("buildid-list").stdout) == is_listed
