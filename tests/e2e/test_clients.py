"""What programs that drive perf run and parse, here through a link named perf.

docs/clients.md names their versions. tests/matrix/test_clients_themselves.py runs the real ones.
"""

import os
import pwd
import re
import signal
import struct
import subprocess
from contextlib import closing

import pytest

from support.recording import finish, start_recording, wait_until
from support.tool import Tool

# What the scripts that fold stacks take for the first line of a sample, and for a frame.
SAMPLE = re.compile(r"\S.*? +\d+(/\d+)? +(\[\d+\] +)?[\d.]+: +\d+ +\S+: *")
FRAME = re.compile(r"\s+[0-9a-f]+ (.+?)(?:\+0x[0-9a-f]+)? \((\S+)\)")


@pytest.fixture
def link(kvmprof_path, tmp_path):
    (tmp_path / "perf").symlink_to(kvmprof_path)
    with closing(Tool(tmp_path / "perf", tmp_path)) as program:
        yield program


@pytest.fixture
def busy(compile_program):
    """A command that spends a tenth of a second in `run`, under `main`."""
    return compile_program("scripted_runtime", "-O0"), "code=anon", "run=busy"


@pytest.fixture
def server(busy):
    """The pid of a process that is as busy, for as long as the test runs."""
    with subprocess.Popen([*busy[:2], "serve=busy"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as process:
        yield int(process.stdout.readline())


def frames_in(script):
    """Holds each line to the clients' patterns, and returns the names."""
    names = set()
    for block in re.sub(r"(?m)^#.*\n", "", script).split("\n\n")[:-1]:
        first, *frames = block.split("\n")
        assert SAMPLE.fullmatch(first)
        names.update(FRAME.fullmatch(frame)[1] for frame in frames)
    return names


def has_samples(link):
    return link("script", "-i", "perf.data", status=None).stdout != ""


def test_what_hotspot_asks_first(link, installed_perf):
    ours = link("version", "--build-options").stdout
    assert "zstd: [ on  ]" in ours and "libtraceevent: [ on  ]" in ours
    assert "aio: [ OFF ]" in ours and "libpython: [ OFF ]" in ours
    assert ours.startswith(link("--version").stdout)
    if installed_perf.is_the_model:
        theirs = installed_perf("version", "--build-options").stdout
        our_rows, their_rows = (re.sub("on |OFF", "", it).splitlines()[1:] for it in (ours, theirs))
        assert our_rows[:len(their_rows)] == their_rows
    usage = link("record", "--help").stdout
    for option in ("--sample-cpu", "--switch-events", "--aio", "--compression-level"):
        assert option in usage


@pytest.mark.parametrize("options", [
    "--call-graph dwarf,8192 --aio -z --sample-cpu --mmap-pages 4M",
    "--call-graph fp --event cycles --compression-level=3 --mmap-pages 64"])
def test_hotspot_launches(link, busy, options):
    link("record", "-o", "perf.data", *options.split(), *busy)
    assert "main" in frames_in(link("script").stdout)


def test_hotspot_off_cpu(link, tracefs):
    link("record", "-o", "perf.data", "--call-graph", "dwarf,8192", "--event", "cycles",
         "--switch-events", "--event", "sched:sched_switch", "/bin/sleep", "0.01")
    text = link("script", "--show-switch-events").stdout
    assert "sched:sched_switch" in text and "PERF_RECORD_SWITCH OUT" in text


def test_hotspot_attaches_and_stops_with_sigterm(link, server):
    recorder = start_recording(link, "-o", "perf.data", "--call-graph", "dwarf", "--pid", server)
    wait_until(lambda: has_samples(link))
    recorder.terminate()
    finish(recorder)
    assert "never finished" not in link("script").stderr


def test_hotspot_through_pkexec(link, server, tmp_path, require):
    """It makes an empty file first, and expects to own the recording."""
    require(os.geteuid() == 0, "recording for another user needs root")
    user = pwd.getpwnam("nobody").pw_uid
    tmp_path.chmod(0o777)
    for name in ("control", "ack"):
        os.mkfifo(tmp_path / name)
    (tmp_path / "perf.data").touch()
    for name in ("control", "ack", "perf.data"):
        os.chown(tmp_path / name, user, -1)
    with open(tmp_path / "control", "r+b", 0) as control, open(tmp_path / "ack", "r+b", 0) as ack:
        recorder = link.popen("record", "-o", "perf.data", "--call-graph", "dwarf,8192", "--pid",
                              server, "-D", "-1", "--control", "fifo:control,ack",
                              env={"PKEXEC_UID": str(user), "PERF_BUILDID_DIR": "cache"})
        control.write(b"enable\n")
        os.set_blocking(ack.fileno(), False)
        wait_until(lambda: (ack.read(10) or b"").startswith(b"ack\n"))
        wait_until(lambda: has_samples(link))
        control.write(b"stop\n")
        finish(recorder)
    assert (tmp_path / "perf.data").stat().st_uid == user


def test_0x(link, busy, tmp_path):
    assert link("record", "-q", "-F 999", "-g", "-o", "x.data", "--", *busy).stderr == ""
    assert "main" in frames_in(link("script", "-i", "x.data").stdout)


@pytest.mark.parametrize("options", ["-g", "--call-graph dwarf -g",
                                     "--call-graph dwarf,64000 -g -z=3"])
def test_cargo_flamegraph(link, busy, options):
    link("--help")
    link("record", "-F", 997, *options.split(), "-o", "perf.data", *busy)
    assert ("STACK_USER" in link("evlist", "-v").stdout) == ("dwarf" in options)
    for more in ([], ["--no-inline"]):
        assert "main" in frames_in(link("script", "--force", *more, "-i", "perf.data").stdout)


@pytest.mark.parametrize("command, as_kvmprof", [
    ("touch ready; exec sleep 60", 130),
    ("trap 'exit 1' INT; touch ready; while :; do sleep 0.01; done", 1)])
def test_cargo_flamegraph_wants_a_death_by_ctrl_c(link, kvmprof, tmp_path, command, as_kvmprof):
    for tool, status in ((link, -signal.SIGINT), (kvmprof, as_kvmprof)):
        (tmp_path / "ready").unlink(missing_ok=True)
        recorder = tool.popen("record", "-N", "sh", "-c", "trap '' TERM; " + command,
                              preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        wait_until((tmp_path / "ready").exists)
        os.killpg(recorder.pid, signal.SIGINT)
        assert "written to" in finish(recorder, status)
    link("record", "-N", "false", status=1)


def test_flame_graph_scripts(link, busy):
    link("record", "-F", 997, "-g", "--sample-cpu", "--", *busy)
    script = link("script", "--header").stdout
    assert re.search(r"(?m)^# cmdline : \S*perf record .* run=busy $", script)
    assert "main" in frames_in(script)
    fields = link("script", "-F", "comm,pid,tid,cpu,time,event,ip,sym,dso,trace").stdout
    assert re.match(r"\S+ +\d+/\d+ +\[\d+\] +[\d.]+: +\S+: *\n\s+\w+ \S+ \(\S+\)\n", fields)
    assert re.search(r"(?m)^\s+\w+ main\+0x\w+ \(\S+\)\n  scripted_runtime.c:\d+$",
                     link("script", "-F+srcline").stdout)


@pytest.mark.parametrize("options", ["", "-g", "-z -o -"])
def test_what_pprofs_converter_insists_on(link, busy, tmp_path, options):
    """It takes the file form uncompressed, and no record that is longer than its fields."""
    piped = link("record", *options.split(), *busy, text=False).stdout
    if piped:
        link("inject", "-o", "perf.data", input=piped)
    data = (tmp_path / "perf.data").read_bytes()
    magic, size, entry, attrs, _, place, left, _, types = struct.unpack_from("<8s8Q", data)
    assert (magic, size, types) == (b"PERFILE2", 104, 0)
    assert entry == struct.unpack_from("<I", data, attrs + 4)[0] + 16
    sample_type, = struct.unpack_from("<Q", data, attrs + 24)
    trailer = 8 * (sample_type & 0x102c6).bit_count()
    kinds = set()
    while left > 0:
        kind, _, size = struct.unpack_from("<IHH", data, place)
        kinds.add(kind)
        if name_offset := {1: 40, 3: 16, 10: 72}.get(kind):
            name = data.index(b"\0", place + name_offset) - place - name_offset
            assert size == name_offset + (name + 8) // 8 * 8 + trailer
        place, left = place + size, left - size
    assert left == 0 and {3, 9, 10} <= kinds and not kinds & {81, 83}
