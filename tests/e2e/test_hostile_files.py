"""Crafted recordings end with a note or an error. tools/bench/hostile-files measures the cost."""

import ctypes
import os
import re
import shutil
import struct
import subprocess

import pytest

from support import crafted as c, usage
from support.escaping import (ESCAPED, EVIL, ON_RECORDINGS, ON_RUNNING_VMS, RAW_CONTROL,
                              SHOW_NO_GUESTS_TEXT, assert_harmless)
from support.exits import IO, ExitRecording
from support.recording import build_id, finish
from support.tmux import Tmux

IN_OPEN = 0x20


@pytest.fixture
def save(tmp_path):
    return lambda *parts: (tmp_path / "perf.data").write_bytes(b"".join(parts))


@pytest.fixture
def evil_names(save, compile_program, tmp_path):
    """Each name that a recording or its programs can hold has every kind of control character."""
    program = os.fsencode(tmp_path) + b"/" + EVIL
    built = compile_program("known_calls", "-O0", "-g", "-no-pie",
                            os.fsdecode(b"-fdebug-prefix-map=/=/" + EVIL))
    main = int(re.search(rb"(\w+) T main\n", subprocess.check_output(["nm", built]))[1], 16)
    subprocess.run(["objcopy", "--redefine-sym", b"main=" + EVIL, built, program], check=True)
    text = c.header_string(EVIL)
    one, two = struct.pack("<I", 1), struct.pack("<I", 2)
    kallsyms = c.string(b"%x t %s\n" % (c.KERNEL, b"".join(EVIL.split())))
    task = struct.pack("<iiii", 7, 7, 1, 1) + c.string(EVIL) + struct.pack("<Q", 1)
    task += c.string(b"/" + EVIL)
    guest_map = struct.pack("<iQQQQ", 7, 1, c.CODE, 2 * c.CODE, 0) + c.string(b"/" + EVIL)
    listed = struct.pack("<i24s", -1, bytes.fromhex(build_id(built))) + program + b"\0"
    save(c.start(c.event([1]), c.event([2])), c.record(78, struct.pack("<QQ", 2, 1) + EVIL + b"\0"),
         *(c.feature(number, text) for number in (3, 4, 5, 6, 8, 9)),
         c.feature(11, two + text * 2), c.feature(13, (one + text) * 2),
         c.feature(16, one * 2 + text),
         c.feature(14, one * 2 + bytes(16) + text), c.feature(17, one + text + bytes(4) + two),
         c.feature(20, one * 6 + text * 3), c.feature(28, one + text * 2),
         c.record(67, listed, c.USER),
         c.comm(EVIL), c.mapping(program, size=1 << 20), c.mapping(b"/gone/" + EVIL, 1 << 30),
         c.mapping(b"[" + EVIL + b"]", c.KERNEL, pid=-1, mode=1), c.vm(EVIL, 7),
         c.guest_kernel(7, kallsyms), c.guest_kernel(7, kallsyms, EVIL, c.KERNEL + (1 << 25)),
         c.extension(8, guest_map + struct.pack("<QB20s", 1, 20, b"x")), c.extension(7, task),
         c.sample(pid=7, mode=c.GUEST_USER), c.sample(ip=main, stack=(main, 1 << 30)),
         c.sample(ip=c.KERNEL, mode=1), c.sample(ip=1 << 30),
         *(c.sample(ip=c.KERNEL + at, pid=7, mode=c.GUEST_KERNEL) for at in (0, 1 << 25)))


@pytest.fixture
def evil_exits(tmp_path):
    """So have the VM, its task and device, its quota and what takes its CPU."""
    name = EVIL.decode(errors="surrogateescape")
    made = ExitRecording(scheduling=True, all_events=True)
    made.describe(name)
    made.resources(0, ports=[(0x3f8, 0x3ff, name)])
    made.counters(0, (name, 0, 0, 0))
    made.entry(0)
    made.task(5, name, 70, 1)
    made.exit(10, IO)
    made.port_write(10, 0x3f8)
    made.switch_out(300, preempted=True)
    for time, taker in (300, "process"), (500, "vm"), (700, "kthread"):
        made.taken(time, taker, name, 8)
    made.switch_in(900)
    made.entry(900)
    made.task(950, name, 70, 1)
    made.counters(1000, (name, 100, 1, 0))
    made.exit(1000, IO)
    made.write(tmp_path / "exits.data")


def test_no_command_is_without_a_test_of_its_escaping(kvmprof):
    runs = [line.split() for line in ON_RECORDINGS + ON_RUNNING_VMS + SHOW_NO_GUESTS_TEXT]
    commands = usage.commands(kvmprof)
    assert ["guest", "ps"] in commands
    assert [words for words in commands if all(run[:len(words)] != words for run in runs)] == []


@pytest.mark.parametrize("command", ON_RECORDINGS)
def test_control_characters_are_escaped(kvmprof, evil_names, evil_exits, command):
    output = kvmprof(*command.split(), status=None)
    shown = output.stdout + output.stderr
    assert output.returncode in (0, 1), shown
    assert_harmless(shown)
    if "flamegraph" not in command:  # its names are packed
        assert (ESCAPED.replace("\\", "\\\\") if "--json" in command else ESCAPED) in shown


def test_the_browser_escapes_control_characters(kvmprof_path, evil_names, tmp_path):
    with Tmux(tmp_path, 400, 40) as terminal:
        terminal.start(kvmprof_path, "report", "--group", "--sort", "comm,dso,symbol")
        assert terminal.wait_for("[.] " + ESCAPED).count(ESCAPED) > 6
        terminal.press("i")
        terminal.wait_for("hostname : " + ESCAPED)


@pytest.mark.parametrize("command", [["script"], ["evlist", "--trace-fields"]])
def test_tracepoints_escape_control_characters(kvmprof, save, command):
    save(c.tracepoint('"\x1b[31m\u202e %s", __print_symbolic(REC->a, { 1, "\x07" })',
                      system="\x1b\n"), c.sample(fields=(1, 2)))
    shown = kvmprof(*command).stdout
    assert r"\x1b\x0a:probe" in shown and RAW_CONTROL.findall(shown) == []


def test_a_name_does_not_split_an_error(kvmprof, save):
    save(c.start(), c.sample())
    for option in ("-i", "--kallsyms", "--guestmodules", "--guestmount"):
        message = kvmprof("report", option, os.fsdecode(EVIL), status=1).stderr
        assert ESCAPED in message and message.count("\n") == 1


BARE = "[format not evaluated] a=12 b=0 c=1073741824"


@pytest.mark.parametrize("printing, expected", [
    ('"%lu", REC->c / REC->a', "89478485"),
    ('"%*lu|%%", REC->a, REC->b', "           0|%"),
    ('"%s", __print_hex(REC->a, REC->a - 10)', "0c 00"),
    ('"%lu", REC->a / REC->b', BARE),
    ('"%lu", REC->a % REC->b', BARE),
    ('"%lu", REC->a / (u8)256', BARE),
    ('"%2000000000lu", REC->a', BARE),
    ('"%*lu", REC->c, REC->a', BARE),
    ('"%lu", REC->a[REC->c]', BARE),
    ('"%s", __print_hex(REC->a, REC->c)', BARE),
    ('"%s", __print_array(REC->a, REC->c, 8)', BARE),
    pytest.param('"%lu", ' + "REC->a + " * 2000 + "1", BARE, id="long")])
def test_a_format_is_evaluated_only_where_that_is_safe(kvmprof, save, printing, expected):
    save(c.tracepoint(printing, "abc"), c.sample(fields=(12, 0, 1 << 30)))
    assert kvmprof("script", "-F", "trace").stdout.strip() == expected.strip()


@pytest.mark.parametrize("printing", [
    '"%lu", ' + "(" * 10**6 + "1" + ")" * 10**6,
    '"%s", __print_symbolic(REC->a, { 1 +, "x" }, ' + "{ - " * 10**6], ids=["nested", "signs"])
def test_formats_that_cannot_be_parsed_cost_no_sample(kvmprof, save, printing):
    save(c.tracepoint(printing), c.sample(fields=(1, 2)))
    assert kvmprof("script", "-F", "tid").stdout.split() == [str(c.PID)]


@pytest.fixture
def zstd(require):
    require(shutil.which("zstd"), "zstd is not installed")


def test_compressed_strings_in_a_compressed_stream(kvmprof, save, zstd):
    lines = b"".join(b"%x t function_%020d\n" % (c.KERNEL + 16 * n, n * n) for n in range(30000))
    kernel = c.guest_kernel(7, c.string(lines, packed=True))
    save(c.start(), c.sample(), c.compressed(c.zstd(kernel * 150 + c.sample(2))))
    output = kvmprof("script", "-F", "tid")
    assert output.stdout.split() == [str(c.PID)] and "expands more" in output.stderr


def test_a_window_larger_than_any_level_needs(kvmprof, save, zstd):
    save(c.start(), c.sample(), c.compressed(c.zstd(c.sample(2), "--long=31")))
    output = kvmprof("script", "-F", "tid")
    assert output.stdout.split() == [str(c.PID)] and "damaged compressed data" in output.stderr


@pytest.mark.parametrize("command", [
    "report --stdio --sort srcline", "script", "annotate --stdio", "export", "buildid-list -H",
    "archive"])
def test_a_fifo_or_a_device_is_not_opened(kvmprof, save, tmp_path, command):
    paths = [tmp_path / "fifo.ko"]
    os.mkfifo(paths[0])
    paths.append(tmp_path / "link")
    controller, device = os.openpty()
    paths[1].symlink_to(os.ttyname(device))
    save(c.start(), *(
        c.mapping(bytes(path), ip, pid=pid, mode=mode) + c.sample(ip=ip, mode=mode)
        for path in paths for ip, pid, mode in ((c.CODE, c.PID, c.USER), (c.KERNEL, -1, 1))))
    libc = ctypes.CDLL(None)
    with (open(controller), open(device),
          open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as opens):
        for path in paths:
            assert libc.inotify_add_watch(opens.fileno(), bytes(path), IN_OPEN) > 0
        assert kvmprof(*command.split(), status=None).returncode in (0, 1)
        assert opens.read(4096) is None


def test_a_program_that_shrinks_while_it_is_read(kvmprof, save, compile_program, tmp_path):
    program = tmp_path / "program"
    shutil.copy(compile_program("known_calls", "-O0", "-g", "-no-pie"), program)
    main = int(re.search(rb"(\w+) T main\n", subprocess.check_output(["nm", program]))[1], 16)
    save(c.start(), c.mapping(bytes(program), size=1 << 20), c.sample(stack=[main]) * 50000,
         *(c.sample(2, stack=[main - at]) for at in range(500)))
    reader = kvmprof.popen("script", "-F", "ip,sym,srcline")
    assert "main" in reader.stdout.read(200)  # the rest of its output waits for the pipe
    os.truncate(program, 0)
    finish(reader)


def test_more_events_than_pprof_can_take(kvmprof, save):
    ids = range(1, 4098)
    save(c.start(*(c.event([id]) for id in ids)), *(c.sample(event=id) for id in ids))
    assert "at most 4096 events" in kvmprof("export", "--format", "pprof", status=1).stderr
