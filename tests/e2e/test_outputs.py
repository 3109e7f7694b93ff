"""Outputs that are no plain files, drafts, signals that find a command blocked, and the cache."""

import fcntl
import gzip
import os
import re
import shutil
import signal
import socket
import stat
import struct
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from support.descriptors import open_files
from support.recording import (CLOCK, build_id, finish, in_function, samples, start_recording,
                               wait_until)


def record_noisily(kvmprof, spinner, output, descriptor=1, **options):
    script = f"echo NOISE; echo NOISE >&2; echo NOISE >&{descriptor}; {spinner} 30"
    return kvmprof.popen("record", *CLOCK, "-N", "-o", output, "bash", "-c", script, **options)


def assert_is_recording(kvmprof, data):
    assert b"NOISE\n" not in data and b"written to" not in data
    (kvmprof.folder / "got.data").write_bytes(data)
    assert "leaf" in kvmprof("script", "-i", "got.data").stdout


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/proc/thread-self/fd/1", "link"])
def test_nothing_else_gets_into_a_pipe(kvmprof, spinner, tmp_path, name):
    (tmp_path / "link").symlink_to("/dev/fd/1")
    recorder = record_noisily(kvmprof, spinner, name, stderr=subprocess.STDOUT, text=False)
    assert_is_recording(kvmprof, recorder.communicate(timeout=60)[0])
    assert recorder.returncode == 0 and (tmp_path / "link").is_symlink()


def test_an_error_is_told_though_stderr_is_the_output(kvmprof):
    told = kvmprof("record", "-o", "-", "./absent", stderr=subprocess.STDOUT, status=None)
    assert "cannot run ./absent" in told.stdout


@pytest.mark.parametrize("mode, start", [("r+b", b""), ("ab", b"earlier" * 99999)],
                         ids=["rewritten", "appended"])
def test_a_descriptors_file_is_written_as_it_was_opened(kvmprof, spinner, tmp_path, mode, start):
    path = tmp_path / "file"
    path.write_bytes(b"earlier" * 99999)
    with path.open(mode) as file:
        fd = file.fileno()
        told = finish(record_noisily(kvmprof, spinner, f"/dev/fd/{fd}", fd, pass_fds=[fd],
                                     stdout=file))
        assert os.path.samestat(os.fstat(fd), path.stat())
    data = path.read_bytes()
    assert told.count("NOISE") == 3
    assert data.startswith(start) and b"earlier" not in data[len(start):]
    assert_is_recording(kvmprof, data[len(start):])


def test_a_socket_is_written_to(kvmprof, spinner):
    ours, theirs = socket.socketpair()
    with theirs:
        recorder = record_noisily(kvmprof, spinner, "/dev/stdout", stdout=theirs)
    with ours, ours.makefile("rb") as received:
        assert_is_recording(kvmprof, received.read())
    finish(recorder)


def test_links_stand_for_their_targets(kvmprof, perf, spinner, tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/perf.data").write_text("earlier")
    names = ["perf.data", "out.pb.gz", "perf.data.tar.bz2"]
    for name in names:
        (tmp_path / name).symlink_to(f"store/{name}")
    kvmprof("record", *CLOCK, spinner, 30)
    kvmprof("export", "-o", "out.pb.gz")
    kvmprof("archive")
    assert all((tmp_path / name).is_symlink() for name in names)
    assert sorted(os.listdir(tmp_path / "store")) == sorted(names + ["perf.data.old"])
    assert in_function("leaf", samples(perf, "-i", "store/perf.data"))
    assert b"leaf" in gzip.decompress((tmp_path / "store/out.pb.gz").read_bytes())
    assert tarfile.is_tarfile(tmp_path / "store/perf.data.tar.bz2")


def test_a_strangers_link_in_a_shared_folder_is_refused(kvmprof, require, tmp_path):
    require(os.geteuid() == 0, "another user's link needs root")
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o1777)
    (tmp_path / "shared/link").symlink_to("../target")
    os.lchown(tmp_path / "shared/link", 4321, 4321)
    assert "Permission denied" in kvmprof("record", "-o", "shared/link", "true", status=1).stderr
    assert not (tmp_path / "target").exists()


def test_a_device_stays_one(kvmprof, require, tmp_path):
    with suppress(PermissionError):
        os.mknod(tmp_path / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    require(os.access(tmp_path / "null", os.W_OK) and
            not os.statvfs(tmp_path).f_flag & os.ST_NODEV, "cannot make a device", optional=True)
    (tmp_path / "link").symlink_to("null")
    for name in ("null", "link"):
        assert kvmprof("record", "-N", "-o", name, "echo", "mine").stdout == "mine\n"
    assert sorted(os.listdir(tmp_path)) == ["link", "null"] and (tmp_path / "link").is_char_device()


def test_what_would_spoil_its_own_output_is_refused(kvmprof, tmp_path):
    with (tmp_path / "file").open("w") as file:
        for words in (["why", "web1"], ["record", "--guest-disks"]):
            process = kvmprof.popen(*words, "-o", "/dev/stdout", stdout=file)
            assert re.search("must name another file|completes one file", finish(process, 2))


@pytest.mark.parametrize("number, has_proc", [
    (signal.SIGTERM, True), (signal.SIGKILL, True), (signal.SIGTERM, False)])
def test_an_interrupted_export_leaves_nothing(kvmprof, require, tmp_path, number, has_proc):
    """Without /proc a draft needs a name, as on a file system without O_TMPFILE."""
    stream = kvmprof("record", *CLOCK, "-N", "-o", "-", "true", text=False).stdout
    folder = tmp_path / "out"
    folder.mkdir()
    words = [kvmprof.path, "export", "-i", "-", "-o", folder / "x.html"]
    if not has_proc:
        kvmprof.require_no_sanitizer("a sanitizer needs /proc")
        require(os.geteuid() == 0, "mounting needs root")
        words = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "-", *words]
    with subprocess.Popen(words, stdin=subprocess.PIPE) as exporter:
        exporter.stdin.write(stream)
        exporter.stdin.flush()
        wait_until(lambda: any(path.startswith(f"{folder}/") for path in open_files(exporter.pid)))
        assert len(os.listdir(folder)) == (0 if has_proc else 1)
        exporter.send_signal(number)
        assert exporter.wait(20) == -number
    assert not os.listdir(folder)


@pytest.fixture
def small_pipe():
    """Its reading end, which nobody reads, and its writing end."""
    ends = os.pipe()
    fcntl.fcntl(ends[1], fcntl.F_SETPIPE_SZ, 4096)
    yield ends
    for end in ends:
        os.close(end)


def test_a_signal_ends_the_wait_for_a_stalled_reader(kvmprof, small_pipe):
    fill(small_pipe[1])
    recorder = kvmprof.popen("record", *CLOCK, "-N", "-o", "-", "sleep", 1000, stdout=small_pipe[1])
    wait_until(lambda: re.search("pipe_w", Path(f"/proc/{recorder.pid}/wchan").read_text()))
    recorder.terminate()
    assert "cannot write standard output" in finish(recorder, 1)


def fill(pipe):
    """Through a description of its own, so that other writers still block."""
    fd = os.open(f"/proc/self/fd/{pipe}", os.O_WRONLY | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while True:
            os.write(fd, b"x")
    os.close(fd)


def test_a_full_stderr_holds_up_neither_the_file_nor_the_end(kvmprof, perf, spinner, small_pipe):
    recorder = start_recording(kvmprof, "-e", "cpu-clock:u", "-N", "sh", "-c",
                               f"{spinner} 30; echo; exec sleep 1000", stderr=small_pipe[1])
    assert [recorder.stdout.readline() for _ in range(2)] == ["ready\n", "\n"]
    fill(small_pipe[1])
    recorder.terminate()
    assert recorder.wait(60) == 128 + signal.SIGTERM
    assert in_function("leaf", samples(perf))


def test_a_command_that_ignores_the_signal_is_left_running(kvmprof):
    recorder = start_recording(kvmprof, "-N", "sh", "-c", "trap '' TERM; echo $$; read _",
                               stdin=subprocess.PIPE)
    pid = int(recorder.stdout.readline())
    recorder.terminate()
    assert recorder.wait(60) == 128 + signal.SIGTERM
    os.kill(pid, 0)
    assert f"kill -KILL {pid}" in finish(recorder, 128 + signal.SIGTERM)


def deny_one_user(path):
    """An ACL, with which the mode still reads 0755."""
    entries = [(1, 7, -1), (2, 0, 4321), (4, 5, -1), (0x10, 5, -1), (0x20, 5, -1)]
    os.setxattr(path, "system.posix_acl_access",
                struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries))


@pytest.mark.parametrize("restrict", [
    None, lambda app: app.chmod(0o750), lambda app: app.chmod(0o705), deny_one_user,
    lambda app: app.parent.chmod(0o700), lambda app: app.parent.chmod(0o711),
    lambda app: deny_one_user(app.parent)],
    ids=["public", "others", "group", "acl", "folder", "unlisted", "folder's acl"])
def test_a_copy_is_as_private_as_its_original(kvmprof, require, spinner, tmp_path, restrict):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        app = Path(shutil.copy(spinner, folder))
        app.chmod(0o755)
        try:
            restrict and restrict(app)
        except OSError:
            require(False, "the file system has no ACLs", optional=True)
        kvmprof("record", "-e", "cpu-clock:u", app, 20, umask=0o022)
        copy = tmp_path / f".debug{app}/{build_id(app)}/elf"
        modes = [stat.S_IMODE(path.stat().st_mode) for path in (copy, copy.parent)]
        assert modes == ([0o600, 0o700] if restrict else [0o644, 0o755])
        if not restrict:
            app.parent.chmod(0o700)
            kvmprof("record", "-e", "cpu-clock:u", app, 20)
            assert stat.S_IMODE(copy.stat().st_mode) == 0o600
            shutil.rmtree(tmp_path / ".debug")
            kvmprof("archive")
            with tarfile.open(tmp_path / "perf.data.tar.bz2") as archive:
                assert archive.getmember(f"{str(app)[1:]}/{build_id(app)}/elf").mode == 0o600


@pytest.mark.parametrize("options", [[], ["-N"], ["--switch-output=1h"]])
def test_deleted_programs_are_closed_and_keep_their_names(kvmprof, spinner, options):
    script = (f"for n in 30 0 0 0; do cp {spinner} brief; ./brief $n; rm brief; done <&- >&-; "
              "echo; read _; true")
    recorder = start_recording(kvmprof, *CLOCK, *options, "sh", "-c", script, stdin=subprocess.PIPE)
    recorder.stdout.readline()
    wait_until(lambda: "brief" in kvmprof("script", "-F", "comm").stdout)
    wait_until(lambda: not any("(deleted)" in path for path in open_files(recorder.pid)))
    finish(recorder)
    if not options:
        assert "leaf" in kvmprof("script").stdout
