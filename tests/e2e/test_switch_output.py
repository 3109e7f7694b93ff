"""`record --switch-output`: each file stands alone, and together they hold each sample once."""

import os
import re
import select
import shutil
import signal
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from support.descriptors import open_files
from support.parse import script_samples
from support.recording import (CLOCK, finish, in_function, record_series, samples, start_recording,
                               summary, wait_until)

FAULTS = ("-e", "page-faults:u", "-c", "1", "-d")


def finished(folder):
    return sorted(folder.glob("perf.data.2*"))


@pytest.fixture
def relay(compile_program, tmp_path):
    return shutil.copy(compile_program("page_relay"), tmp_path)


@pytest.mark.parametrize("options", [
    ["--switch-output=1s"], ["--switch-output", "1K", "-z", "--buildid-mmap"],
    ["--switch-output=16K", "--call-graph=fp,defer"]], ids=["time", "compressed", "deferred"])
def test_each_sample_is_in_one_file_with_its_names(kvmprof, installed_perf, relay, tmp_path,
                                                   options):
    """The processes of later files got their maps from ancestors that have long ended."""
    two_switches = "until set -- perf.data.2*; [ $# -ge 2 ]; do sleep 0.1; done"
    recorded = kvmprof("record", *FAULTS, *options, "sh", "-c", f"{relay} 45; {two_switches}")
    (tmp_path / "page_relay").unlink()
    files = finished(tmp_path)
    assert len(files) >= 3 and not (tmp_path / "perf.data").exists()

    first = int(recorded.stdout, 16)
    for reader in (kvmprof, installed_perf):
        lines = [line.split() for file in files for line in
                 reader("script", "-i", file, "-G", "-F", "comm,addr,ip,sym").stdout.splitlines()]
        assert len(lines) == summary(recorded.stderr).host
        touched = [(words[0], int(words[1], 16)) for words in lines if words[-1] == "touch"]
        assert [touch for touch in touched if 0 <= touch[1] - first < 4500 * 4096] == [
            ("page_relay", first + page * 4096) for page in range(4500)]


def test_a_signal_finishes_a_file_that_can_be_read_at_once(kvmprof, perf, spinner, tmp_path):
    program = shutil.copy(spinner, tmp_path)
    recorder = start_recording(kvmprof, *CLOCK, "--call-graph=dwarf", "--switch-output", "--",
                               program, 100000)
    assert recorder.stdout.readline() == "ready\n"
    (tmp_path / "spinner").unlink()
    for count in (1, 2):
        start = (tmp_path / "perf.data").stat().st_size
        wait_until(lambda: (tmp_path / "perf.data").stat().st_size > start + 200_000)
        recorder.send_signal(signal.SIGUSR2)
        wait_until(lambda: len(finished(tmp_path)) == count and (tmp_path / "perf.data").exists())
        for reader in (kvmprof, perf):
            read = script_samples(
                reader("script", "-i", finished(tmp_path)[-1], "--no-inline").stdout)
            assert in_function("leaf", read)[0].stack[:4] == ["leaf", "outer", "work", "main"]
    recorder.terminate()
    finish(recorder, 128 + signal.SIGTERM)
    assert len(finished(tmp_path)) == 3


def test_a_program_that_was_overwritten_keeps_its_names(kvmprof, compile_program, tmp_path):
    """Both builds have one path and one inode, and the second is mapped again in a later file."""
    old, new = (compile_program("spinner", "-pthread", f"-DLEAF={name}") for name in ("old", "new"))
    kvmprof("record", *CLOCK, "--switch-output=1B", "sh", "-c",
            f"cp {old} p; ./p 500; cp {new} p; ./p 500; sleep 0.5; ./p 500; rm p")
    leaves = {}
    for file in finished(tmp_path):
        for sample in script_samples(kvmprof("script", "-i", file).stdout):
            if sample.frames[0].dso == str(tmp_path / "p"):
                leaves.setdefault(sample.tid, set()).add(sample.stack[0])
    assert [names & {"old", "new", "[unknown]"} for names in leaves.values()] == [
        {"old"}, {"new"}, {"new"}]


def test_each_file_names_the_kernel_and_dates_its_own_samples(
        kvmprof, perf, tmp_path, may_sample_kernel):
    copy = "dd if=/dev/zero of=/dev/null bs=1M count=2000"
    kvmprof("record", *CLOCK, "--switch-output=1s", "sh", "-c",
            f"until ls perf.data.2*; do {copy}; done; {copy}")
    last = finished(tmp_path)[1]
    for reader in (kvmprof, perf):
        read = script_samples(reader("script", "-i", last).stdout)
        in_kernel = [sample.frames[0] for sample in read if sample.frames[0].ip >> 63]
        assert in_kernel and "[unknown]" not in {frame.symbol for frame in in_kernel}
    assert f"first sample : {read[0].time}" in perf("report", "--header-only", "-i", last).stdout


def test_only_the_last_files_are_kept(kvmprof, spinner, tmp_path):
    for name in ("perf.data", "perf.data.1999123123595999"):
        (tmp_path / name).write_text("earlier")
    notes = record_series(kvmprof, 3, *CLOCK, "--switch-output=1B", "--switch-max-files=2",
                          spinner, 600_000, env={"TZ": "UTC"})
    written = re.findall(r"finished (perf\.data\.\d{16})\n", notes)
    assert len(written) > 2
    assert [path.name for path in finished(tmp_path)] == written[-2:]
    age = datetime.utcnow() - datetime.strptime(written[-1], "perf.data.%Y%m%d%H%M%S%f")
    assert abs(age) < timedelta(minutes=5)
    for name in ("perf.data.old", "perf.data.1999123123595999"):
        assert (tmp_path / name).read_text() == "earlier"


def switch(recorder):
    """Returns the name of the file that was finished."""
    recorder.send_signal(signal.SIGUSR2)
    while not (line := recorder.stderr.readline()).startswith("kvmprof: finished "):
        assert line
    return line.split()[-1]


def start_series(kvmprof, *options):
    """Its command is `cat`, which ends with finish()."""
    recorder = kvmprof.popen("record", *FAULTS, "-N", "--switch-output", *options, "--", "cat",
                             stdin=subprocess.PIPE)
    print(file=recorder.stdin, flush=True)
    recorder.stdout.readline()
    switch(recorder)
    return recorder


def test_two_series_share_a_name(kvmprof, tmp_path):
    first = start_series(kvmprof, "--switch-max-files=1")
    wait_until((tmp_path / "perf.data").exists)
    second = start_series(kvmprof)
    for recorder in (first, second, first):
        switch(recorder)
    wait_until(lambda: list(tmp_path.glob("perf.data.run*")))
    finish(first)
    finish(second)
    assert sorted(tmp_path.iterdir()) == finished(tmp_path) and len(finished(tmp_path)) == 1 + 3


def replace(path):
    path.unlink()
    path.write_text("theirs")


@pytest.mark.parametrize("meddle, note", [
    (Path.unlink, "was deleted"), (replace, "was deleted"),
    (lambda path: path.rename(path.parent.with_name("moved")), "stays as"),
    (lambda path: path.write_text("theirs"), "something else wrote"),
    (lambda path: shutil.rmtree(path.parent), "was deleted"),
    (lambda path: path.parent.rename(path.parent.with_name("renamed")), "renamed/perf.data.2")],
    ids=["deleted", "replaced", "moved", "overwritten", "folder removed", "folder renamed"])
def test_a_series_survives_what_others_do(kvmprof, perf, tmp_path, meddle, note):
    path = tmp_path / "folder/perf.data"
    path.parent.mkdir()
    recorder = kvmprof.popen("record", *FAULTS, "-N", "-o", path, "--switch-output", "--", "cat",
                             stdin=subprocess.PIPE)
    wait_until(lambda: path.exists() and "cat" in kvmprof("script", "-i", path).stdout)
    recorder.send_signal(signal.SIGSTOP)
    os.waitpid(recorder.pid, os.WUNTRACED)
    meddle(path)
    is_theirs = path.exists()
    recorder.send_signal(signal.SIGUSR2)
    recorder.send_signal(signal.SIGCONT)
    wait_until(lambda: finished(path.parent) or (path.exists() and not is_theirs))
    notes = finish(recorder)
    assert note in notes, notes
    if is_theirs:
        assert path.read_text() == "theirs"
    files = [*tmp_path.glob("*/perf.data.2*"), *tmp_path.glob("moved")]
    count = sum(len(perf("script", "-i", file, "-F", "comm").stdout.split()) for file in files)
    assert count == summary(notes).host or "something else" in note


def test_a_finished_file_that_was_replaced_is_not_deleted(kvmprof, tmp_path):
    recorder = start_series(kvmprof, "--switch-max-files=1")
    theirs, = finished(tmp_path)
    replace(theirs)
    assert "is not deleted" in finish(recorder) and theirs.read_text() == "theirs"


def test_the_closing_line_comes_after_any_number_of_files(kvmprof):
    recorder = start_recording(kvmprof, "-e", "cpu-clock:u", "-N", "--switch-output",
                               "--switch-max-files=1", "--", "cat", stdin=subprocess.PIPE)
    for _ in range(210):
        # Each further signal wakes the recorder, which then ends a round sooner.
        while not select.select([recorder.stderr], [], [], 0.005)[0]:
            recorder.send_signal(signal.SIGUSR2)
        assert os.read(recorder.stderr.fileno(), 4096).startswith(b"kvmprof: finished ")
    assert int(re.search(r"written to (\d+) files", finish(recorder))[1]) > 210


def test_programs_that_have_ended_are_let_go(kvmprof, installed_perf, spinner, tmp_path):
    script = (f"for n in $(seq 30); do cp {spinner} brief$n; ./brief$n 20; rm brief$n; done "
              f"</dev/null >/dev/null; cp {spinner} lasting; "
              "./lasting 100000 & read _; kill $!")
    recorder = start_recording(kvmprof, *CLOCK, "--switch-output", "--", "sh", "-c", script,
                               stdin=subprocess.PIPE)
    assert recorder.stdout.readline() == "ready\n"
    (tmp_path / "lasting").unlink()

    def holds_none():
        switch(recorder)
        return not any("/brief" in path for path in open_files(recorder.pid))

    assert any("/brief" in path for path in open_files(recorder.pid))
    wait_until(holds_none, 20)
    wait_until(lambda: in_function("leaf", samples(installed_perf, "-i", switch(recorder))))
    finish(recorder)
    assert f"{tmp_path}/brief".encode() not in finished(tmp_path)[-1].read_bytes()
    first = script_samples(kvmprof("script", "-i", finished(tmp_path)[0]).stdout)
    assert len({sample.comm for sample in in_function("leaf", first)}) > 20


@pytest.mark.parametrize("options, status, message", [
    *(([f"--switch-output={text}"], 2, "expected a time") for text in
      ("10", "0s", "0M", "s", "1g", "-1s", "1.5h", "4000000000d")),
    (["--switch-max-files=2"], 2, "needs --switch-output"),
    (["--switch-output=1s", "--switch-max-files=0"], 2, "--switch-max-files"),
    (["--switch-output=1s", "-o", "-"], 1, "needs a regular file"),
    (["--switch-output=1s", "-o", "/dev/null"], 1, "needs a regular file"),
])
def test_refusals(kvmprof, options, status, message):
    assert message in kvmprof("record", *options, "--", "true", status=status).stderr
