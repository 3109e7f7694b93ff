"""Reading a large file shows progress on a terminal, and leaves no trace of it."""

import contextlib
import fcntl
import os
import pty
import re
import signal
import struct
import threading
import time

import pytest

from support.recording import wait_until
from support.tmux import Tmux
from support.tool import Tool

PROGRESS = re.compile(r"kvmprof: reading +(\d+)%")
PIPE_HEADER_SIZE = 16
SAMPLE, FINISHED_ROUND = 9, 68


@pytest.fixture(scope="module")
def recordings(kvmprof_path, compile_program, tmp_path_factory):
    """A small recording, and a large one in which its last sample comes again and again."""
    folder = tmp_path_factory.mktemp("progress")
    small = Tool(kvmprof_path, folder)("record", "-e", "cpu-clock:u", "-g", "-o", "-",
                                       compile_program("known_calls"), text=False).stdout
    position = PIPE_HEADER_SIZE
    while position < len(small):
        kind, _, size = struct.unpack_from("<IHH", small, position)
        if kind == SAMPLE:
            sample = small[position:position + size]
        position += size
    one_round = sample * 1000 + struct.pack("<IHH", FINISHED_ROUND, 0, 8)
    (folder / "small.data").write_bytes(small)
    (folder / "large.data").write_bytes(small + one_round * ((12 << 20) // len(one_round)))
    return folder


@contextlib.contextmanager
def slow_to_open(path):
    """A lease keeps whoever first opens the file waiting for over a second."""
    def release():
        wait_until(lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
        time.sleep(1.1)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)

    with open(path, "rb") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored, unlike SIGIO
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        releaser = threading.Thread(target=release)
        releaser.start()
        yield path
        releaser.join()


def on_terminal(kvmprof, *arguments, stdout_too=False):
    """All that the command writes to a terminal on its stderr."""
    controller, terminal = pty.openpty()
    with open(os.devnull, "wb") as nowhere, open(controller, "rb", buffering=0) as screen:
        process = kvmprof.popen(*arguments, stderr=terminal,
                                stdout=terminal if stdout_too else nowhere)
        os.close(terminal)
        written = bytearray()
        with pytest.raises(OSError):  # how a terminal says that its last user has gone
            while True:
                written += screen.read(1 << 16)
    assert process.wait() == 0, written
    return written.decode()


@pytest.mark.parametrize("command", [
    "report -i {}", "script -i {}", "buildid-list --with-hits -i {}", "inject -b -o copy -i {}",
    "report {} small.data"])
def test_progress_rises_and_is_erased(kvmprof, recordings, tmp_path, command):
    (tmp_path / "small.data").write_bytes((recordings / "small.data").read_bytes())
    with slow_to_open(recordings / "large.data") as large:
        written = on_terminal(kvmprof, *(word.format(large) for word in command.split()))
    shares = [int(share) for share in PROGRESS.findall(written)]
    assert len(shares) > 2 and shares == sorted(set(shares))
    last = list(PROGRESS.finditer(written))[-1]
    assert written[last.end():].startswith("\r" + " " * len(last[0]) + "\r")


def test_no_progress_in_the_first_second(kvmprof, recordings):
    start = time.monotonic()
    written = on_terminal(kvmprof, "report", "-i", recordings / "large.data")
    assert not PROGRESS.search(written) or time.monotonic() - start >= 1


def test_no_progress_where_it_would_be_noise(kvmprof, recordings):
    with slow_to_open(recordings / "small.data") as small:
        assert not PROGRESS.search(on_terminal(kvmprof, "report", "-i", small))
    with slow_to_open(recordings / "large.data") as large:
        assert not PROGRESS.search(on_terminal(kvmprof, "report", "-q", "-i", large))
    with slow_to_open(large):
        assert not PROGRESS.search(on_terminal(kvmprof, "script", "-i", large, stdout_too=True))
    with slow_to_open(large):
        assert not PROGRESS.search(kvmprof("report", "-i", large).stderr)


def test_notes_are_all_that_stays(kvmprof, kvmprof_path, recordings, tmp_path):
    (tmp_path / "perf.data").write_bytes((recordings / "large.data").read_bytes()[:-3])
    notes = kvmprof("report").stderr.splitlines()
    assert notes
    with Tmux(tmp_path, width=400) as tmux, slow_to_open(tmp_path / "perf.data"):
        tmux.shell(f"{kvmprof_path} report >/dev/null")
        assert tmux.wait_for_exit() == 0
        assert [line.rstrip() for line in tmux.screen().splitlines()[:len(notes) + 1]] == [
            *notes, "status=0"]
