"""Reading a large file shows progress on a terminal, and leaves no trace of it."""

import os
import pty
import re
import struct

import pytest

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


@pytest.mark.parametrize("command", [["report"], ["script"], ["buildid-list", "--with-hits"]])
def test_progress_rises_and_is_erased(kvmprof, recordings, command):
    written = on_terminal(kvmprof, *command, "-i", recordings / "large.data")
    shares = [int(share) for share in PROGRESS.findall(written)]
    assert len(shares) > 1 and shares == sorted(set(shares))
    last = list(PROGRESS.finditer(written))[-1]
    assert written[last.end():].startswith("\r" + " " * len(last[0]) + "\r")


def test_no_progress_where_it_would_be_noise(kvmprof, recordings):
    large, small = recordings / "large.data", recordings / "small.data"
    assert not PROGRESS.search(on_terminal(kvmprof, "report", "-i", small))
    assert not PROGRESS.search(on_terminal(kvmprof, "script", "-i", large, stdout_too=True))
    assert not PROGRESS.search(kvmprof("report", "-i", large).stderr)


def test_notes_are_all_that_stays(kvmprof, kvmprof_path, recordings, tmp_path):
    (tmp_path / "perf.data").write_bytes((recordings / "large.data").read_bytes()[:-3])
    notes = kvmprof("report").stderr.splitlines()
    assert notes
    with Tmux(tmp_path, width=400) as tmux:
        tmux.shell(f"{kvmprof_path} report >/dev/null")
        assert tmux.wait_for_exit() == 0
        assert [line.rstrip() for line in tmux.screen().splitlines()[:len(notes) + 1]] == [
            *notes, "status=0"]
