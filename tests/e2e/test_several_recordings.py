"""Several recordings at once, against the sums of perf's reports of each."""

import json
import os
import re
import resource
import shutil
import socket
import time
from collections import Counter
from pathlib import Path

import pytest

from support.exports import firefox_samples, folded_counts, pprof_samples
from support.guest_recordings import unpack_guest_recordings
from support.parse import report_counts, report_rows
from support.recording import limit
from support.stack_recording import StackRecording
from support.tmux import Tmux
from support.tool import Tool

TABLE = ("--stdio", "-n", "--no-children", "-g", "none")
OWN_CODE = ("-d", "split_work")
HOST = socket.gethostname()
OTHER_HOST = "x" * len(HOST)
GUESTS = ("--kallsyms", "/dev/null", "--guestmount", "two/guestmount",
          "--guestkallsyms", "113=one/kallsyms", "--guestmodules", "113=one/modules")


@pytest.fixture(scope="module")
def recordings(installed_perf_path, compile_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    perf = Tool(installed_perf_path, folder)

    def record(name, flags, split, events="cpu-clock:u"):
        perf("record", "-N", "--no-bpf-event", "-g", "-e", events, "-o", name,
             compile_program("split_work", *flags), *split)

    record("a", (), (40, 20, 10))
    record("rebuilt", ("-O2", "-falign-functions=512"), (10, 30, 0, 20))
    record("two_events", (), (0, 20), "task-clock:u,cpu-clock:u")
    record("stripped_a", ("-s",), (30,))
    record("stripped_b", ("-s", "-Wl,--build-id=0x1234567812345678123456781234567812345678"), (30,))
    return folder


@pytest.fixture
def programs(recordings, tmp_path):
    for path in recordings.iterdir():
        if path.is_file():
            shutil.copy2(path, tmp_path)


@pytest.fixture
def guests(data, tmp_path):
    unpack_guest_recordings(data, tmp_path)


@pytest.fixture
def fleet(kvmprof, installed_perf, compile_program, tmp_path):
    """Two labelled recordings in fleet/, and the samples that perf finds in each."""
    (tmp_path / "fleet").mkdir()
    sizes = {}
    for role, split in {"stable": (40,), "canary": (0, 25)}.items():
        kvmprof("record", "-N", "-e", "cpu-clock:u", "--label", f"role={role}", "--label", "zone=b",
                "-o", f"fleet/{role}", compile_program("split_work"), *split)
        sizes[role] = counts(installed_perf, "-i", f"fleet/{role}", "-s", "comm").total()
    return sizes


def counts(tool, *arguments):
    return Counter(report_counts(tool("report", *TABLE, *arguments).stdout))


def sum_of(tool, files, *arguments):
    return sum((counts(tool, "-i", name, *arguments) for name in files), Counter())


def rows(kvmprof, *arguments):
    found = report_rows(kvmprof("report", *TABLE, *arguments).stdout)
    return sorted((*row.keys, row.samples) for row in found)


def move_to_other_host(path, copy):
    field = HOST.encode().ljust(64, b"\0")
    assert field in path.read_bytes()
    copy.write_bytes(path.read_bytes().replace(field, OTHER_HOST.encode().ljust(64, b"\0")))


def test_two_builds_merge_by_name(kvmprof, installed_perf, programs):
    options = ("-s", "dso,sym", *OWN_CODE)
    expected = sum_of(installed_perf, ["a", "rebuilt"], *options)
    assert {"parse", "lookup", "compress", "checksum"} <= set(expected)
    assert counts(kvmprof, "a", "rebuilt", *options) == expected
    assert [row[0] for row in rows(kvmprof, "-i", "a", "rebuilt", *options)].count("[.] parse") == 1


def test_stacks_and_lines_add_up(kvmprof, programs):
    def folded(*files):
        return folded_counts(kvmprof("export", "--inline", *files).stdout)

    assert folded("a", "rebuilt") == folded("a") + folded("rebuilt")
    lines = counts(kvmprof, "a", "rebuilt", "-s", "srcline", *OWN_CODE)
    assert any(line.startswith("split_work.c:") for line in lines)
    assert lines == sum_of(kvmprof, ["a", "rebuilt"], "-s", "srcline", *OWN_CODE)


def test_unnamed_addresses_merge_only_within_a_build(kvmprof, programs, tmp_path):
    def addresses(*files):
        return rows(kvmprof, *files, "-s", "dso,symbol", *OWN_CODE)

    one, other = addresses("stripped_a"), addresses("stripped_b")
    assert {address for address, _ in one} & {address for address, _ in other}
    assert addresses("stripped_a", "stripped_b") == sorted(one + other)
    move_to_other_host(tmp_path / "stripped_a", tmp_path / "elsewhere")
    assert addresses("stripped_a", "elsewhere") == [(address, 2 * n) for address, n in one]
    causes = [re.sub(r"[\d.]+%", "", kvmprof("report", *TABLE, *OWN_CODE, *files).stderr)
              for files in (["stripped_a"], ["stripped_a", "elsewhere"])]
    assert causes[0] and causes[0] == causes[1]


def test_events_pair_by_name(kvmprof, installed_perf, programs):
    events = sum((Counter(installed_perf("script", "-i", name, "-F", "event").stdout.split())
                  for name in ("a", "two_events")), Counter())
    exported = Counter()
    for stack, count in folded_counts(kvmprof("export", "a", "two_events").stdout).items():
        exported[stack[0] + ":"] += count
    assert exported == events and len(events) == 2


def test_a_rotated_folder_is_the_whole_run(kvmprof, installed_perf, compile_program, tmp_path):
    (tmp_path / "night").mkdir()
    before = time.time()
    kvmprof("record", "-N", "-g", "-e", "cpu-clock:u", "--no-buffering", "--switch-output", "16K",
            "-o", "night/perf.data", compile_program("split_work"), 80, 80, 80)
    after = time.time()
    files = sorted((tmp_path / "night").iterdir())
    assert len(files) > 2
    options = ("-s", "sym", *OWN_CODE)
    expected = sum_of(installed_perf, files, *options)
    for path in files:
        os.utime(path, (1, 1))
    assert counts(kvmprof, "night", *options) == expected
    assert counts(kvmprof, "night", *options, "--time", f"{before:.3f},{after:.3f}") == expected
    halves = [counts(kvmprof, "night", *options, "--time", f"50%/{half}") for half in (1, 2)]
    assert halves[0] + halves[1] == expected
    assert halves[0]["parse"] and halves[1]["compress"]


def test_undated_files_end_when_they_were_written(kvmprof, programs, tmp_path):
    os.utime(tmp_path / "a", (5000, 5000))
    os.utime(tmp_path / "rebuilt", (1000, 1000))
    late = kvmprof("report", *TABLE, "-s", "comm", "--time", "4000,5001", "a", "rebuilt")
    assert report_counts(late.stdout) == counts(kvmprof, "a", "-s", "comm")
    assert "the time of day is unknown for 2 recordings" in late.stderr
    kvmprof("export", "-o", "out.json", "a", "rebuilt")
    assert max(each.milliseconds for each in firefox_samples(tmp_path / "out.json")) == 5e6


def test_guests_of_several_boots(kvmprof, guests):
    options = ("-s", "symbol", "--vm", "all", "-U")
    expected = (counts(kvmprof, "one.data", *options, *GUESTS[:2], *GUESTS[4:])
                + counts(kvmprof, "two.data", *options, *GUESTS[:4]))
    both = kvmprof("report", *TABLE, "one.data", "two.data", *options, *GUESTS)
    assert report_counts(both.stdout) == expected and len(expected) > 5
    assert "not used" not in both.stderr
    files = counts(kvmprof, "one.data", "two.data", "-s", "dso", "--vm", "all", *GUESTS)
    assert files["[guest.kernel.kallsyms]"] == 1681 + 1351 + 1472 - sum(
        count for name, count in files.items() if not re.search("kallsyms|unknown", name))
    assert set(counts(kvmprof, "one.data", "two.data", "-s", "vm", *GUESTS)) == {
        "[host]", "112", "113", "114"}


def test_a_vm_is_one_row_under_any_pid(kvmprof, tmp_path):
    StackRecording().add([], 3, vm="web1").write(tmp_path / "before")
    StackRecording().add([], 1, vm="db").add([], 4, vm="web1").write(tmp_path / "after")
    assert rows(kvmprof, "before", "after", "-s", "vm") == [("db", 1), ("web1", 7)]


def test_hosts_keep_their_threads_and_nameless_vms_apart(kvmprof, programs, guests, tmp_path):
    move_to_other_host(tmp_path / "a", tmp_path / "b")
    (thread, size), = rows(kvmprof, "a", "-s", "tid")
    assert rows(kvmprof, "a", "b", "-s", "host") == sorted([(HOST, size), (OTHER_HOST, size)])
    assert rows(kvmprof, "a", "b", "-s", "tid") == 2 * [(thread, size)]
    assert rows(kvmprof, "a", "b", "--on-host", OTHER_HOST, "-s", "host") == [(OTHER_HOST, size)]
    kvmprof("export", "-o", "out.json", "a", "b")
    tracks = json.loads((tmp_path / "out.json").read_text())["threads"]
    assert [track["pid"].partition("@")[2] for track in tracks] == [HOST, OTHER_HOST]

    lab = re.search(r"hostname : (\S+)", kvmprof("report", "--header-only", "one.data").stdout)[1]
    (tmp_path / "moved.data").write_bytes((tmp_path / "one.data").read_bytes().replace(
        lab.encode().ljust(64, b"\0"), b"other".ljust(64, b"\0")))
    assert counts(kvmprof, "one.data", "moved.data", "-s", "vm", "--vm", "113", *GUESTS[:2]) == {
        f"113@{lab}": 2021, "113@other": 2021}


def test_labels_are_keys_levels_and_filters(kvmprof, fleet, programs):
    assert counts(kvmprof, "fleet", "-s", "label:role") == fleet
    assert counts(kvmprof, "fleet", "-s", "label") == {
        f"role={role},zone=b": size for role, size in fleet.items()}
    assert set(counts(kvmprof, "fleet", "a", "-s", "label:zone")) == {"b", "-"}
    assert rows(kvmprof, "fleet/canary", "-s", "host,label:zone") == [(HOST, "b", fleet["canary"])]
    assert counts(kvmprof, "fleet", "a", "--label", "role=canary", "--label", "zone=b",
                  "-s", "label:role") == {"canary": fleet["canary"]}
    assert "no recording fits --label role=new" in kvmprof(
        "report", "fleet", "--label", "role=new", status=1).stderr
    kvmprof("report", "fleet", "-s", "label:", status=2)

    stacks = folded_counts(kvmprof("export", "--levels", "host,label:role", "fleet").stdout)
    assert {stack[:2] for stack in stacks} == {(HOST, role) for role in fleet}
    by_label = kvmprof("diff", "--label", "role=stable", "--label", "role=canary", "-q", "fleet")
    assert by_label.stdout == kvmprof("diff", "-q", "fleet/stable", "fleet/canary").stdout


def test_pprof_has_the_labels(kvmprof, fleet, require, tmp_path):
    require(shutil.which("go"), "Go is not installed; run tools/setup")
    kvmprof("export", "-o", "out.pb.gz", "fleet")
    raw = Tool(Path(shutil.which("go")), tmp_path)(
        "tool", "pprof", "-symbolize=none", "-raw", "out.pb.gz",
        env={"GOPROXY": "off", "GOTOOLCHAIN": "local"}).stdout
    found = Counter()
    for sample in pprof_samples(raw):
        found[sample.labels["host"], sample.labels["role"]] += sample.values["samples/count"]
    assert found == {(HOST, role): size for role, size in fleet.items()}


def test_sides_of_several_files(kvmprof, installed_perf, programs, tmp_path):
    def periods(*files):
        total = Counter()
        for name in files:
            lines = installed_perf("script", "-i", name, "-G", "-F", "period,ip,sym").stdout
            for period, _, symbol in (line.split(maxsplit=2) for line in lines.splitlines()):
                total[symbol] += int(period)
        return total

    table = kvmprof("diff", "-q", "-p", "-t", ";", "-s", "symbol", "a", "vs", "a", "rebuilt").stdout
    row, = (line.split(";") for line in table.splitlines() if line.endswith(" parse"))
    assert (int(row[1]), int(row[3])) == (periods("a")["parse"], periods("a", "rebuilt")["parse"])
    (tmp_path / "both").mkdir()
    for name in ("a", "rebuilt"):
        shutil.copy(tmp_path / name, tmp_path / "both")
    assert kvmprof("diff", "-q", "-p", "-t", ";", "-s", "symbol", "a", "both").stdout == table
    kvmprof("export", "--base", "both/", "-o", "change.svg", "a")
    assert "a compared with both" in (tmp_path / "change.svg").read_text()
    assert "each side" in kvmprof("diff", "a", "vs", status=2).stderr
    assert "is the recording" in kvmprof(
        "export", "--format", "folded", "-o", "both/a", "both", status=2).stderr


def test_any_number_of_jobs_gives_the_same(kvmprof, programs, guests):
    files = ("two.data", "a", "one.data", "rebuilt", "stripped_a", "two_events", *GUESTS)
    for command in (("report", "--stdio"), ("export", "--format", "flamegraph")):
        assert kvmprof(*command, "--jobs", 1, *files) == kvmprof(*command, "--jobs", 4, *files)


def test_a_folder_of_one_file_is_that_file(kvmprof, programs, tmp_path):
    (tmp_path / "alone").mkdir()
    shutil.copy2(tmp_path / "a", tmp_path / "alone")
    for options in ((), ("--tasks",)):
        assert kvmprof("report", *options, "alone") == kvmprof("report", *options, "-i", "alone/a")


def test_damage_costs_only_its_file(kvmprof, programs, tmp_path):
    whole = (tmp_path / "rebuilt").read_bytes()
    (tmp_path / "cut").write_bytes(whole[:len(whole) // 2])
    (tmp_path / "junk").write_bytes(whole[:40])
    (tmp_path / "more_junk").write_bytes(whole[:50])
    report = kvmprof("report", *TABLE, "-s", "comm", "junk", "a", "cut")
    assert report_counts(report.stdout) == sum_of(kvmprof, ["a", "cut"], "-s", "comm")
    assert re.search(r"left out: .*junk", report.stderr) and "cut is cut short" in report.stderr
    assert "none of the 2 recordings" in kvmprof("report", "junk", "more_junk", status=1).stderr


def test_many_files_need_few_descriptors_and_notes(kvmprof, tmp_path):
    (tmp_path / "many").mkdir()
    symbols = StackRecording().add(["main", "read"], 2).write(tmp_path / "original")
    for number in range(100):
        cut = (tmp_path / "original").read_bytes()[:-8]
        (tmp_path / "many" / f"{number:03}").write_bytes(cut)
    report = kvmprof("report", *TABLE, "-s", "symbol", "--jobs", 2, *symbols[:2], "many",
                     preexec_fn=limit(resource.RLIMIT_NOFILE, 24))
    assert report_counts(report.stdout) == {"read": 100}
    assert report.stderr.count("is cut short") == 10
    assert "what was said of many/000 holds for 90 more recordings" in report.stderr


def test_what_needs_a_single_recording_is_refused(kvmprof, programs):
    for *words, named in [
            ("report", "-D", "-D"), ("report", "--header", "--header"),
            ("report", "--tasks", "--tasks"), ("report", "-b", "branches"),
            ("report", "-s", "symbol_size", "'symbol_size'"), ("report", "-F", "addr", "'addr'"),
            ("export", "--itrace=i", "--itrace"), ("diff", "-c", "cycles", "a", "vs", "-c cycles")]:
        refusal = kvmprof(*words, "a", "rebuilt", status=2)
        assert f"{named} needs a single recording" in refusal.stderr and not refusal.stdout
    assert "with --vm" in kvmprof("report", "-d", "[guest.kernel.kallsyms.113]", "a", "rebuilt",
                                  status=2).stderr
    assert "is a pipe" in kvmprof("report", "a", "-", status=2).stderr


def test_the_browser_shows_them_and_declines_to_annotate(kvmprof, programs, tmp_path):
    with Tmux(tmp_path) as tmux:
        tmux.start(kvmprof.path, "report", "--no-children", "-s", "host,symbol", "a", "rebuilt")
        tmux.wait_for("[.] parse", "[.] checksum", HOST)
        tmux.press("a")
        tmux.wait_for("merged by name")
