"""What is left of a recording and the one before after a signal, a full disk or a bad start."""

import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.parse import report_counts
from support.recording import (
    CLOCK, finish, in_function, limit, samples, start_recording, summary, wait_until)

STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
EARLIER = {"perf.data": "previous", "perf.data.old": "older"}
READ_ZEROS = "dd if=/dev/zero of=/dev/null bs=1M count=1000 status=none"


def counts(kvmprof, *options, **how):
    report = kvmprof("report", "--stdio", "-n", "--sort", "symbol", "--no-children", "-g", "none",
                     *options, **how)
    return report_counts(report.stdout)


def kill(recorder):
    os.killpg(recorder.pid, signal.SIGKILL)
    finish(recorder, status=-signal.SIGKILL)


def recordings(folder):
    return {path.name: path.read_text() for path in folder.glob("perf.data*")}


@pytest.fixture
def earlier(tmp_path):
    for name, text in EARLIER.items():
        (tmp_path / name).write_text(text)


@pytest.fixture
def small_disk(require, tmp_path):
    """A folder with room for 256 KiB, mounted in another process's namespace."""
    (tmp_path / "disk").mkdir()
    script = "mount -t tmpfs -o size=256k tmpfs disk && echo && read _"
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], cwd=tmp_path,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        require(holder.stdout.readline(), "mounting needs root")
        yield Path(f"/proc/{holder.pid}/cwd/disk")


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_signal_finishes_the_file(kvmprof, perf, spinner, number):
    recorder = start_recording(kvmprof, *CLOCK, "sh", "-c", f"{spinner} 50; echo; exec sleep 1000")
    assert [recorder.stdout.readline() for _ in range(2)] == ["ready\n", "\n"]
    recorder.send_signal(number)
    stderr = finish(recorder, status=128 + signal.SIGTERM)
    assert len(samples(perf)) == summary(stderr).host > 10


def test_hangup_finishes_the_file_with_nowhere_to_say_so(kvmprof, spinner):
    recorder = start_recording(kvmprof, *CLOCK, "sh", "-c", f"{spinner} 50; echo; exec sleep 1000")
    assert [recorder.stdout.readline() for _ in range(2)] == ["ready\n", "\n"]
    recorder.stderr.close()
    recorder.send_signal(signal.SIGHUP)
    assert recorder.wait(60) == 128 + signal.SIGTERM
    assert "never finished" not in kvmprof("script").stderr
    assert counts(kvmprof)["leaf"] > 10


@pytest.mark.parametrize("closed", [[2], [0, 1, 2]])
def test_closed_descriptors_get_no_file_of_ours(kvmprof, perf, spinner, closed):
    # Too high a rate gets a note before the command starts.
    kvmprof("record", "-e", "cpu-clock", "-F", 10 ** 9, spinner, 20,
            preexec_fn=lambda: [os.close(fd) for fd in closed])
    assert in_function("leaf", samples(perf))


@pytest.mark.parametrize("options", [[], ["-z"], ["--switch-output=1h"], ["--call-graph=fp,defer"]])
def test_samples_are_readable_after_sigkill(kvmprof, spinner, options):
    script = f"{spinner} 100; exec sleep 1000"
    recorder = start_recording(kvmprof, *CLOCK, *options, "sh", "-c", script)
    wait_until(lambda: counts(kvmprof, status=None).get("leaf", 0) > 50)
    kill(recorder)
    assert counts(kvmprof)["leaf"] > 50


@pytest.mark.parametrize("size", [1 << 20, 20 << 20], ids=["small", "large"])
def test_sigkill_leaves_the_names_of_a_deleted_program(kvmprof, spinner, tmp_path, size):
    shutil.copy(spinner, tmp_path / "program")
    os.truncate(tmp_path / "program", size)
    os.utime(tmp_path / "program", (0, 0))
    recorder = start_recording(kvmprof, *CLOCK, "-z", "sh", "-c",
                               "./program 100; rm program; sleep 1000")
    wait_until(lambda: not (tmp_path / "program").exists())
    wait_until(lambda: counts(kvmprof, status=None).get("leaf", 0) > 50, seconds=20)
    kill(recorder)
    assert counts(kvmprof)["leaf"] > 50


def test_sigkill_leaves_the_kernels_names(kvmprof, tmp_path, may_sample_kernel):
    """After a reboot, or without root, a reader has only the cache."""
    recorder = start_recording(kvmprof, *CLOCK, "-g", "sh", "-c", f"{READ_ZEROS}; sleep 1000")
    wait_until(lambda: "vfs_read" in kvmprof("script").stdout)
    wait_until(lambda: list(tmp_path.glob(".debug/*kallsyms]/*/kallsyms")), seconds=20)
    kill(recorder)
    copy, = tmp_path.glob(".debug/*kallsyms]/*/kallsyms")
    assert "vfs_read" in kvmprof("script", "--kallsyms", copy).stdout


@pytest.mark.parametrize("options", [[], ["-z"], ["--switch-output=1h"]])
def test_full_disk_stops_the_recording(kvmprof, spinner, small_disk, tmp_path, options):
    (small_disk / "ballast").write_bytes(bytes(230_000))
    shutil.copy(spinner, tmp_path / "program")
    path = small_disk / "perf.data"
    # On a busy machine, the kernel's samples of the program's start could take all the room.
    result = kvmprof("record", "-e", "cpu-clock:u", "-g", "-F", 10000, *options, "-o", path,
                     "./program", 100000, status=1)
    assert result.stderr.endswith(f"cannot write {path}: No space left on device\n")
    (tmp_path / "program").unlink()
    assert counts(kvmprof, "-i", path)["leaf"] > 10


def test_size_limit_stops_the_recording(kvmprof, spinner):
    result = kvmprof("record", "-g", spinner, 100000, status=1,
                     preexec_fn=limit(resource.RLIMIT_FSIZE, 200_000))
    assert result.stderr.endswith("cannot write perf.data: File too large\n")
    assert counts(kvmprof)["leaf"] > 100


def test_failure_to_finish_leaves_only_whole_records(kvmprof, perf, tmp_path):
    record = ["record", "-N", "-e", "cpu-clock", "-c", 10 ** 10, "true"]
    kvmprof(*record)
    almost = (tmp_path / "perf.data").stat().st_size - 100
    result = kvmprof(*record, status=1, preexec_fn=limit(resource.RLIMIT_FSIZE, almost))
    assert "cannot write perf.data: File too large" in result.stderr
    ours = kvmprof("script", "--show-task-events")
    assert "never finished" in ours.stderr and len(ours.stderr.splitlines()) == 1
    assert "PERF_RECORD_EXIT" in ours.stdout
    assert "PERF_RECORD_EXIT" in perf("script", "--show-task-events").stdout


def test_full_cache_fails_once_the_file_is_whole(kvmprof, perf, spinner, small_disk):
    (small_disk / "ballast").write_bytes(bytes(256 << 10))
    result = kvmprof("--buildid-dir", small_disk, "record", "-q", *CLOCK, spinner, 300, status=1)
    assert "the recording is whole" in result.stderr
    assert f"{small_disk}: No space left on device" in result.stderr
    assert len(in_function("leaf", samples(perf))) > 150
    assert [path.name for path in small_disk.rglob("*") if path.is_file()] == ["ballast"]


def test_a_run_that_starts_keeps_the_previous_file(kvmprof, earlier, tmp_path):
    kvmprof("record", "true")
    assert (tmp_path / "perf.data.old").read_text() == "previous"


@pytest.mark.parametrize("arguments, restriction", [
    (["missing"], None),
    (["/etc/passwd"], None),
    (["--switch-output=1h", "missing"], None),
    (["-e", "missing", "true"], None),
    (["-p", 2 ** 22 + 1], None),
    (["-C", 4000, "true"], None),
    (["-G", "missing", "true"], None),
    (["--vm", "no-such-vm"], None),
    (["--guestkallsyms", "missing", "true"], None),
    (["true"], limit(resource.RLIMIT_NOFILE, 8)),
    (["true"], limit(resource.RLIMIT_FSIZE, 1000)),
])
def test_failed_start_changes_no_file(kvmprof, earlier, tmp_path, arguments, restriction):
    if restriction:
        kvmprof.require_no_sanitizer("a sanitizer needs descriptors and files of its own")
    assert kvmprof("record", *arguments, status=None, preexec_fn=restriction).returncode in (1, 2)
    assert recordings(tmp_path) == EARLIER


def test_start_on_a_full_disk_changes_no_file(kvmprof, small_disk):
    for name, text in EARLIER.items():
        (small_disk / name).write_text(text)
    (small_disk / "ballast").write_bytes(bytes(248 << 10))
    result = kvmprof("record", "-o", small_disk / "perf.data", "true", status=1)
    assert "No space left" in result.stderr and recordings(small_disk) == EARLIER


def test_signal_while_starting_changes_no_file(kvmprof, earlier, tmp_path):
    def interrupt():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        signal.raise_signal(signal.SIGINT)

    result = kvmprof("record", "touch", "ran", status=1, preexec_fn=interrupt)
    assert "interrupted" in result.stderr
    assert recordings(tmp_path) == EARLIER and not (tmp_path / "ran").exists()


def test_signal_ends_the_wait_for_a_fifos_reader(kvmprof, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    recorder = kvmprof.popen("record", "-o", "fifo", "true")
    wait_until(lambda: Path(f"/proc/{recorder.pid}/wchan").read_text()
               in ("wait_for_partner", "fifo_open", "pipe_wait"))
    recorder.terminate()
    assert recorder.wait(20) == -signal.SIGTERM


def test_targets_that_vanish_while_it_attaches(kvmprof, spinner, earlier, tmp_path):
    """Its threads end all at once, some time before, during or after the attaching."""
    for milliseconds in range(0, 100, 20):
        before = (tmp_path / "perf.data").read_bytes()
        with subprocess.Popen([spinner, str(milliseconds), "0", "200"], stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE) as target:
            target.stdout.readline()
            recorder = kvmprof.popen("record", *CLOCK, "-N", "-p", target.pid)
        stderr = recorder.communicate(timeout=60)[1]
        if recorder.returncode == 0:
            assert kvmprof("report", "--stats").stderr == ""
        else:
            assert "have already ended" in stderr or "there is no process" in stderr
            assert recorder.returncode == 1 and (tmp_path / "perf.data").read_bytes() == before
