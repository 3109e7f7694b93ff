"""The host's generated code. While it runs, its thread has the name that it should get."""

import os
import signal
import socket
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from support import crafted
from support.recording import finish, start_recording, wait_until

EVENT = ("-e", "cpu-clock:u", "-F", 2000)
TO_FILE = (*EVENT, "-N", "-o", "perf.data")
PLACE = 0x200000000000
CONTAINER = ("unshare", "-mpf", "--kill-child", "sh", "-c",
             'exec 3<"$0" && mount -t tmpfs none /tmp && eval "$1" && shift && '
             'exec /proc/self/fd/3 "$@"')
DAY = 24 * 3600


@pytest.fixture
def runtime(compile_program):
    return compile_program("scripted_runtime")


@pytest.fixture
def maps():
    """maps(pid) is the path of a JIT map, which goes with the test."""
    paths = []
    yield lambda pid: paths.append(Path(f"/tmp/perf-{int(pid)}.map")) or paths[-1]
    for path in paths:
        path.unlink(missing_ok=True)


@pytest.fixture
def serve(tmp_path):
    """Starts a command that has a serve step, and returns it and the pid that it knows."""
    started = []

    def start(*command):
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        bufsize=0, cwd=tmp_path))
        return started[-1], int(started[-1].stdout.readline())
    yield start
    for process in started:
        process.communicate()


@pytest.fixture
def contain(runtime, serve, require):
    """Returns the container and the pid of its runtime on the host."""
    require(subprocess.run(["unshare", "-mpf", "true"], capture_output=True).returncode == 0,
            "making a container needs root")

    def start(*steps, prepare=":"):
        outer, _ = serve(*CONTAINER, runtime, prepare, "code=anon", *steps)
        return outer, int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text())
    return start


def read(kvmprof, *arguments, **options):
    """The samples in the code by what it is and what it is called, and the notes."""
    result = kvmprof("script", "-G", "-F", "comm,ip,sym", *arguments, **options)
    text = result.stdout if options.get("text", True) else result.stdout.decode()
    rows = [line.split() for line in text.splitlines()]
    found = Counter((row[0], row[2]) for row in rows if int(row[1], 16) >> 12 == PLACE >> 12)
    return found, result.stderr


def assert_named(found, *names, share=0.5):
    """No name is wrong, and each has this share of its samples."""
    assert all(called in (code, "[unknown]") for code, called in found), found
    for name in names:
        assert found[name, name] > share * (found[name, name] + found[name, "[unknown]"]), found


def assert_nameless(found):
    assert found and {called for _, called in found} == {"[unknown]"}


@pytest.mark.parametrize("memory", ["anon", "shared", "mprotect", "sysv", "memfd", "file"])
def test_names_outlive_the_map(kvmprof, runtime, maps, memory):
    pid = kvmprof("record", *EVENT, runtime, "pid", f"code={memory}", "map=hot", "run=hot").stdout
    maps(pid).unlink()
    assert_named(read(kvmprof)[0], "hot", share=0.99)


def test_a_map_that_is_written_at_the_end_names_all(kvmprof, perf, runtime, maps):
    pid = kvmprof("record", *EVENT, "-z", runtime, "pid", "code=anon", *["run=hot"] * 7, "map=hot")
    assert "hot" in perf("report", "--stdio", "-f", "-s", "sym").stdout
    maps(pid.stdout).unlink()
    assert_named(read(kvmprof)[0], "hot", share=0.99)
    assert "perf-" not in kvmprof("archive", "--bundle").stderr


def test_a_child_has_its_parents_code(kvmprof, runtime, serve, maps):
    parent, pid = serve(runtime, "code=anon", "map=old", "serve=old", "fork", "run=old")
    recorder = start_recording(kvmprof, *EVENT, "-p", pid)
    parent.communicate()
    finish(recorder)
    maps(pid).unlink()
    found = read(kvmprof)[0]
    assert_named(found, "old", share=0.99)
    assert found["old", "old"] > 40


@pytest.mark.parametrize("second", ["map=new", "new-map=new", "pid"])
def test_an_exec_ends_the_names(kvmprof, runtime, maps, second):
    pid = kvmprof("record", *EVENT, runtime, "code=anon", "map=old", "run=old", "exec", "pid",
                  "code=anon", second, "run=new").stdout.split()[0]
    maps(pid)
    found = read(kvmprof)[0]
    assert_named(found, *([] if second == "pid" else ["new"]))
    assert found["new", "new"] or found["new", "[unknown]"]


def test_an_address_of_a_map_is_used_again(kvmprof, runtime, maps):
    maps(kvmprof("record", *EVENT, runtime, "pid", "code=anon", "map=old", "run=old", "map=new",
                 "run=new", "run=new").stdout)
    assert_named(read(kvmprof)[0], "new")


REUSE = ("code=anon", "dump=one", "run=one", "dump=two", "run=two", "dump=three", "run=three")


@pytest.mark.parametrize("options", [[], ["-g", "-k", "realtime"], ["-o", "-"]])
def test_a_dump_names_each_time(kvmprof, runtime, tmp_path, options):
    data = kvmprof("record", *EVENT, *options, runtime, *REUSE, text=False).stdout
    next(tmp_path.glob("jit-*.dump")).unlink()
    piped = {"input": data, "text": False} if data else {}
    found = read(kvmprof, "-i", "-" if data else "perf.data", **piped)[0]
    assert_named(found, "one", "two", "three", share=0.8)
    if "-g" in options:
        stacks = [line.split()[0].split(";") for line in kvmprof("export").stdout.splitlines()]
        pairs = {(stack[0], stack[-1]) for stack in stacks if stack[-1] in ("one", "two", "three")}
        assert pairs == {("one", "one"), ("two", "two"), ("three", "three")}


def test_perfs_recording_with_a_dump(kvmprof, perf, runtime):
    perf("record", *TO_FILE, "-k", "monotonic", runtime, *REUSE)
    assert_named(read(kvmprof)[0], "one", "two", "three", share=0.99)
    perf("record", *TO_FILE, runtime, *REUSE)
    found, notes = read(kvmprof)
    assert_nameless(found)
    assert "has another clock" in notes
    perf("record", *TO_FILE, runtime, *REUSE[:3])
    assert_named(read(kvmprof)[0], "one", share=0.99)


def test_a_container_that_has_ended(kvmprof, contain):
    outer, pid = contain("serve=hot", "run=hot", "map=hot")
    recorder = start_recording(kvmprof, *EVENT, "-p", pid)
    outer.communicate()
    finish(recorder)
    assert_named(read(kvmprof)[0], "hot", share=0.99)


def test_perfs_recording_of_a_running_container(kvmprof, installed_perf, contain):
    _, pid = contain("map=hot", "serve=hot")
    while True:
        installed_perf("record", *TO_FILE, "-p", pid, "sleep", 0.1)
        if found := read(kvmprof)[0]:
            return assert_named(found, "hot", share=0.99)


@pytest.mark.parametrize("prepare, note", [
    ("ln -s {secret} /tmp/perf-1.map", ""),
    ("mkfifo /tmp/perf-1.map", "perf-1.map"),
    ("echo {line} > /tmp/perf-1.map; chown 1234 /tmp/perf-1.map", "another user"),
    ("echo {line} > /tmp/perf-1.map; touch -d yesterday /tmp/perf-1.map", "older than")])
def test_a_containers_map_must_be_its_own(kvmprof, contain, tmp_path, prepare, note):
    line, secret = f"{PLACE:x} 10 wrong", tmp_path / "secret"
    secret.write_text(line + "\n")
    # The link leads to a file of the host, which the container's own /tmp hides.
    hide = f"mount -t tmpfs none {tmp_path} 2>&-; "
    outer, pid = contain("serve=hot", "run=hot",
                         prepare=hide + prepare.format(line=line, secret=secret))
    recorder = start_recording(kvmprof, *EVENT, "-p", pid)
    outer.communicate()
    assert note in finish(recorder)
    assert_nameless(read(kvmprof)[0])


@pytest.mark.parametrize("clock", [[], ["-k", "monotonic"]])
@pytest.mark.parametrize("tool", ["kvmprof", "installed_perf"])
def test_a_map_is_of_its_process_time(request, kvmprof, runtime, maps, tool, clock):
    record = request.getfixturevalue(tool)
    run = record("record", *TO_FILE, *clock, runtime, "pid", "code=anon", "run=hot")
    path = maps(run.stdout)
    ended = os.stat(kvmprof.folder / "perf.data").st_mtime
    path.write_text(f"{PLACE:x} 10 hot\n")
    for written, note in (ended - DAY, "is older than"), (ended + 60, "process had ended"):
        os.utime(path, (written, written))
        found, notes = read(kvmprof)
        assert_nameless(found)
        assert note in notes
    assert_named(read(kvmprof, "--symfs", "/")[0], "hot")


def test_lines_from_before_the_process_are_left_out(kvmprof, runtime, serve, maps):
    process, pid = serve("sh", "-c", 'echo $$; read _; exec "$@"', "-", runtime, "code=anon",
                         "run=hot")
    maps(pid).write_text(f"{PLACE:x} 10 wrong\n")
    os.utime(maps(pid), (time.time() - DAY,) * 2)
    recorder = start_recording(kvmprof, *EVENT, "-p", pid)
    process.communicate(b"\n")
    assert "older than the process" in finish(recorder)
    assert_nameless(read(kvmprof)[0])


def crafted_run(pid, time):
    return (crafted.fork(pid, 1, time) + crafted.comm(b"hot", pid, time)
            + crafted.mapping(b"//anon", PLACE, pid=pid, time=time + 1)
            + crafted.sample(time + 2, PLACE, pid=pid))


@pytest.mark.parametrize("host, runs, note", [
    (socket.gethostname(), 1, None), ("elsewhere", 1, "from another machine, elsewhere"),
    (socket.gethostname(), 2, "several with that pid")])
def test_a_map_is_of_one_machine_and_one_process(kvmprof, tmp_path, maps, host, runs, note):
    pid = 2**22 + os.getpid()  # above any that is in use
    maps(pid).write_text(f"{PLACE:x} 10 hot\n")
    os.utime(maps(pid), (time.time() - 5,) * 2)
    (tmp_path / "perf.data").write_bytes(
        crafted.start() + crafted.feature(3, crafted.header_string(host.encode()))
        + b"".join(crafted_run(pid, 10 * (run + 1)) for run in range(runs)))
    found, notes = read(kvmprof)
    assert found == {("hot", "[unknown]" if note else "hot"): runs}
    assert note in notes if note else "perf-" not in notes


def test_each_file_of_a_series_and_a_killed_one_have_names(kvmprof, runtime, serve, maps, tmp_path):
    _, pid = serve(runtime, "code=anon", "map=hot", "serve=hot")
    recorder = start_recording(kvmprof, *EVENT, "--switch-output", "-p", pid)

    def has_samples():
        wait_until(lambda: (tmp_path / "perf.data").exists())
        return kvmprof("script", "-F", "ip", status=None).stdout.count(f"{PLACE >> 12:x}") > 5
    for files in (1, 2):
        wait_until(has_samples)
        maps(pid).unlink(missing_ok=True)
        recorder.send_signal(signal.SIGUSR2)
        wait_until(lambda: len(list(tmp_path.glob("perf.data.2*"))) == files)
    wait_until(has_samples)
    recorder.kill()
    finish(recorder, -signal.SIGKILL)
    for file in tmp_path.glob("perf.data*"):
        assert_named(read(kvmprof, "-i", file)[0], "hot", share=0.99)


def test_top_follows_the_map(kvmprof, runtime, serve, maps):
    process, pid = serve(runtime, "code=anon", "map=old", "serve=old", "map=new", "serve=new")
    maps(pid)
    top = kvmprof.popen("top", "--stdio", *EVENT, "-d", 0.1, "-p", pid)
    assert any("[.] old" in line for line in top.stdout)
    process.stdin.write(b"\n")
    assert any("[.] new" in line for line in top.stdout)
    top.terminate()
    top.communicate()
