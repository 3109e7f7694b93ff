"""What a recording tells of its origin: the labels of `record --label`, and the time of day."""

import os
import re
import shutil
import signal
import socket
import time

import pytest

from support.json_output import checked_json
from support.parse import report_rows
from support.recording import record_series

RECORD = ("record", "-N", "-e", "cpu-clock:u")
LABELS = {"role": 'a "big" one, größer=ja', "_rack2": "r12"}
OPTIONS = [word for key, value in LABELS.items() for word in ("--label", f"{key}={value}")]


@pytest.fixture
def work(compile_program):
    return compile_program("split_work"), 30


def keys_in(kvmprof, keys, *inputs, **options):
    output = kvmprof("report", "--json", "-s", keys, *inputs, **options)
    return [row["keys"] for row in checked_json(output.stdout, "report")["tables"][0]["rows"]]


def test_labels_come_back_and_perf_passes_over_them(kvmprof, perf, work):
    kvmprof(*RECORD, *OPTIONS, "--label", "zone= b ", *work)
    assert keys_in(kvmprof, "host,label,label:zone,label:other") == [
        {"host": socket.gethostname(), "label": {**LABELS, "zone": "b"}, "label:zone": "b",
         "label:other": None}]
    assert re.search(r"label.*_rack2.*r12", kvmprof("report", "--header-only").stdout)
    table = ("report", "--stdio", "-n", "-s", "comm")
    assert report_rows(perf(*table).stdout) == report_rows(kvmprof(*table).stdout) != []
    output = kvmprof("diff", "--json", "-s", "label,label:zone", "perf.data", "perf.data")
    difference = checked_json(output.stdout, "diff")
    assert [row["keys"] for row in difference["tables"][0]["rows"]] == [
        {"label": {**LABELS, "zone": "b"}, "label:zone": "b"}]


def test_every_form_of_a_recording_has_them(kvmprof, work, tmp_path):
    piped = kvmprof(*RECORD, *OPTIONS, "-o", "-", *work, text=False).stdout
    assert keys_in(kvmprof, "label", "-i", "-", input=piped) == [{"label": LABELS}]
    kvmprof(*RECORD, *OPTIONS, "-z", *work)
    kvmprof("inject", "-b", "-i", "perf.data", "-o", "injected")
    kvmprof("archive", "--bundle", "perf.data")
    for name in ("perf.data", "injected", "perf.data.tar.zst"):
        assert keys_in(kvmprof, "label", name) == [{"label": LABELS}]

    (tmp_path / "series").mkdir()
    record_series(kvmprof, 2, *RECORD[1:], *OPTIONS, "--no-buffering", "--switch-output", "8K",
                  work[0], 10**6, output="series/perf.data")
    assert len(os.listdir(tmp_path / "series")) > 1
    assert keys_in(kvmprof, "label", "series") == [{"label": LABELS}]


def test_a_killed_recording_has_them(kvmprof, work, tmp_path):
    recorder = kvmprof.popen(*RECORD, *OPTIONS, "--no-buffering", work[0], 10**6)
    path = tmp_path / "perf.data"
    while not path.exists() or path.stat().st_size < 20_000:
        assert recorder.poll() is None
        time.sleep(0.02)
    os.killpg(recorder.pid, signal.SIGKILL)
    recorder.wait()
    assert keys_in(kvmprof, "label") == [{"label": LABELS}]


@pytest.mark.parametrize("labels, objection", [
    (["role"], "KEY=VALUE"), (["=x"], "is no key"), (["2nd=x"], "is no key"),
    (["a-b=x"], "is no key"), (["__name=x"], "reserved"), (["vm=x"], "sets the label 'vm'"),
    (["role="], "is empty"), (["a=1", "a=2"], "given twice"), (["a=\x1b[2J"], "control character"),
    (["a=\udcff"], "not UTF-8"), (["k" * 65 + "=x"], "at most 64"),
    (["a=" + "x" * 257], "more than 256"), ([f"k{n}=x" for n in range(17)], "at most 16")])
def test_bad_labels_are_refused(kvmprof, labels, objection, tmp_path):
    refusal = kvmprof(*RECORD, *(f"--label={label}" for label in labels), "true", status=2)
    assert objection in refusal.stderr and "\x1b" not in refusal.stderr
    assert not (tmp_path / "perf.data").exists()


def test_the_most_labels_fit(kvmprof, work):
    labels = {f"k{number:063}": 256 * "x" for number in range(16)}
    kvmprof(*RECORD, *(f"--label={key}={value}" for key, value in labels.items()), *work)
    assert keys_in(kvmprof, "label") == [{"label": labels}]


@pytest.mark.parametrize("clock", [(), ("-k", "mono")], ids=["default", "monotonic"])
def test_samples_have_the_time_of_day(kvmprof, work, tmp_path, clock):
    before = time.time_ns()
    kvmprof(*RECORD, *clock, *work)
    after = time.time_ns()
    shutil.copy(tmp_path / "perf.data", tmp_path / "copy")
    for name in ("perf.data", "copy"):
        os.utime(tmp_path / name, (1, 1))
    times = [keys["time_ns"] for keys in
             keys_in(kvmprof, "time", "--time-quantum", "1us", "perf.data", "copy")]
    assert before < min(times) < max(times) < after


def test_a_comma_makes_no_second_label(kvmprof, work):
    kvmprof(*RECORD, "--label", "a=b,c=d", "-o", "one", *work)
    kvmprof(*RECORD, "--label", "a=b", "--label", "c=d", "-o", "two", *work)
    output = kvmprof("diff", "--json", "-s", "label", "one", "two")
    rows = checked_json(output.stdout, "diff")["tables"][0]["rows"]
    assert [row["keys"]["label"] for row in rows if len(row["keys"]["label"]) == 1] == [
        {"a": "b,c=d"}]
    assert len(rows) == 2


def test_recordings_that_do_not_count_are_safe_and_change_nothing(kvmprof, work, tmp_path):
    folder = tmp_path / "all"
    folder.mkdir()
    idle = (*RECORD, "-c", 10**9, "--label", "role=old", "-o")
    kvmprof(*idle, "all/0", "true")
    kvmprof(*RECORD, "--label", "role=old", "-o", "all/1", *work)
    kvmprof(*RECORD, "--label", "role=new", "-o", "all/2", *work)
    kvmprof(*idle, "all/3", "true")
    half = ("report", "--stdio", "-n", "-s", "comm", "--time", "50%-100%")
    assert report_rows(kvmprof(*half, "all").stdout) == report_rows(
        kvmprof(*half, "all/1", "all/2").stdout) != []

    whole = (folder / "2").read_bytes()
    kvmprof("export", "all", "--label", "role=old", "--format", "folded", "-o", "all/2", status=2)
    assert (folder / "2").read_bytes() == whole

    (folder / "stub").write_bytes(whole[:50])
    told = kvmprof("report", "all", "--label", "role=typo", status=1).stderr
    assert "no recording fits" in told and "left out: all/stub" in told
    assert "is one side" in kvmprof("diff", "all", status=1).stderr
