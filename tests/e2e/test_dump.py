"""-D, --tasks, --mmaps and --threads beside perf 6.1's, whose wording they have."""

import re
import struct

import pytest

from support import crafted

RECORD = ("record", "-N", "--no-bpf-event", "-o", "perf.data")
WORK = ("sh", "-c", "i=0; while [ $i -lt 5000 ]; do i=$((i+1)); done; /bin/true; (sleep 0.01)")
COUNTS = "\nAggregated stats:"


@pytest.fixture
def model(installed_perf, require):
    require(installed_perf.is_the_model, "later perfs word their dumps otherwise", optional=True)
    return installed_perf


def save(tmp_path, *parts):
    (tmp_path / "perf.data").write_bytes(b"".join(parts))


def meanings(dump):
    return re.findall(r"(?m)^[-\d ]*\w+ \[\w+\]: PERF_RECORD_(.*)", dump)


@pytest.mark.parametrize("options", [
    ("-e", "cpu-clock:u", "-g", "-s", "--switch-events", "--sample-cpu"),
    ("-e", "page-faults/period=20/u", "-d", "-W", "--data-page-size", "--code-page-size", "-Iax,sp",
     "--call-graph", "dwarf,256", "-z"),
    ("-e", "{cpu-clock,page-faults}:Su", "--threads"),
], ids=["stacks", "compressed", "folder"])
def test_dump_is_perfs(kvmprof, model, options):
    model(*RECORD, "-F", 1000, *options, *WORK)
    commands = [("report", "-D"), ("script", "-D", "-F", "comm,tid,time")]
    if "--threads" not in options:  # perf takes turns among a folder's files by their size
        commands += [("report", "-D", "--disable-order"),
                     ("script", "--dump-unsorted-raw-trace", "-F", "tid,time")]
    for command in commands:
        expected = model(*command).stdout
        assert "PERF_RECORD_SAMPLE(IP" in expected
        model.assert_same(kvmprof(*command).stdout, expected, command)


def test_annotate_and_diff_dump_as_report_does(kvmprof, tmp_path):
    save(tmp_path, crafted.start(), crafted.comm(b"one"), crafted.sample())
    dump, counts = kvmprof("report", "-q", "-D").stdout.split(COUNTS)
    assert " ... thread: one:100\n ...... dso: <not found>\n" in dump
    assert kvmprof("annotate", "-D").stdout == dump + COUNTS + counts
    table = kvmprof("diff", "perf.data", "perf.data").stdout
    assert kvmprof("diff", "-D", "perf.data", "perf.data").stdout == dump + dump + table


def test_every_record_is_dumped_where_it_lies(kvmprof, tmp_path):
    records = [crafted.event(), crafted.vm(b"web1", 7, time=5), crafted.extension(999, b"x"),
               crafted.record(50, b"new"), crafted.record(10, b"short"),
               crafted.record(73, b"\xff"), crafted.comm(b"a\x1b[2Jb"), crafted.ROUND]
    save(tmp_path, crafted.start(*records))
    dump = kvmprof("script", "--dump-unsorted-raw-trace").stdout
    assert meanings(dump) == [
        "ATTR", "EVENT_TYPE: kvmprof vm kind: 1 time: 5",
        "EVENT_TYPE: kvmprof unknown kind: 999 time: 1", "UNKNOWN", "MMAP2: damaged",
        "THREAD_MAP: damaged", r"COMM: a\x1b[2Jb:100/100", "FINISHED_ROUND: unhandled!"]
    assert "\x1b" not in dump
    offsets = [int(offset, 16) for offset in re.findall(r"(?m)^(\w+)@pipe", dump)]
    assert offsets == [sum(map(len, records[:count])) for count in range(len(records))]
    shown = bytes.fromhex("".join(re.findall(r"(?m)^\.  \w{4}: (.{48})", dump)))
    assert shown == b"".join(records)


def test_branches_and_losses_are_dumped_as_by_perf(kvmprof, model, tmp_path):
    attr = struct.pack("<IIQQQQQ24xQ48x", 0, 128, 0, 1, 0x807, 0, 1 << 18, 8)
    flags = [0, 1 | 7 << 4 | 4 << 20, 2 | 4 | 8 | 15 << 20 | 1 << 26]
    branches = b"".join(struct.pack("<QQQ", 16, 32, each) for each in flags)
    trailer = struct.pack("<iiQ", 1, 1, 6)
    save(tmp_path, crafted.start(crafted.record(64, attr + struct.pack("<Q", 1))),
         crafted.record(9, struct.pack("<QiiQQ", 32, 1, 1, 5, len(flags)) + branches, crafted.USER),
         *(crafted.record(kind, struct.pack(f"<{words}Q", *range(1, words + 1)) + trailer)
           for kind, words in [(2, 2), (5, 3), (6, 3), (11, 3), (12, 1), (13, 1), (21, 1)]))
    command = ("script", "-D", "-i", "perf.data")
    model.assert_same(kvmprof(*command).stdout, model(*command).stdout)


def test_tasks_and_maps_are_perfs(kvmprof, model, spinner):
    model(*RECORD, "-e", "cpu-clock:u", "-d", "sh", "-c", f"{spinner} 1; (sleep 0; sleep 0); true")
    for option in ("--tasks", "--mmaps"):
        expected = model("report", option).stdout
        assert "|  sleep" in expected
        model.assert_same(kvmprof("report", option).stdout, expected, option)


def test_threads_that_are_each_others_parents_are_listed(kvmprof, tmp_path):
    save(tmp_path, crafted.start(), crafted.fork(2, 1), crafted.fork(1, 2), crafted.fork(3, 3))
    rows = kvmprof("report", "--tasks").stdout.splitlines()[1:]
    assert sorted(int(row.split()[1]) for row in rows) == [0, 1, 2, 3]


def test_counts_of_threads_are_perfs(kvmprof, model):
    model(*RECORD, "-e", "cpu-clock:u,page-faults:u", "-s", *WORK)

    def table(tool, *options):
        report = tool("report", "--stdio", "-T", *options).stdout
        return re.search(r"(?ms)^# +PID +TID.*", report)[0]

    assert "page-faults:u" in table(model)
    model.assert_same(table(kvmprof), table(model))
    # perf ends no row of this layout.
    assert table(kvmprof, "--pretty", "raw").split() == table(model, "--pretty", "raw").split()


def test_missing_counts_of_threads_are_told(kvmprof, tmp_path):
    save(tmp_path, crafted.start(), crafted.sample())
    assert "record with -s" in kvmprof("report", "-T").stderr
