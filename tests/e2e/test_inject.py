"""`inject`: its copies lose nothing, and perf finds in them what was added."""

import os
import re
import shutil
import signal
import struct
import subprocess
from collections import Counter

import pytest

from support import crafted as c
from support.recording import build_id, finish

EVENT = ("-e", "cpu-clock:u", "-F", 2000)
FILES = ("-i", "perf.data", "-o", "out.data")
PLACE = 0x200000000000
# mov ecx, 0x40000; 1: dec ecx; jnz 1b; ret
LOOP = bytes.fromhex("b900000400ffc975fcc3")
MONOTONIC = 1


def features(path):
    """The sections of a file's header, by number."""
    data = path.read_bytes()
    table = sum(struct.unpack_from("<QQ", data, 40))
    bits = [bit for bit in range(256) if int.from_bytes(data[72:104], "little") >> bit & 1]
    places = (struct.unpack_from("<QQ", data, table + 16 * index) for index in range(len(bits)))
    return {bit: data[start:start + size] for bit, (start, size) in zip(bits, places)}


def build_ids(tool, *arguments):
    lines = tool("buildid-list", "-i", *arguments).stdout.splitlines()
    return {line[41:]: line[:40].strip() for line in lines}


@pytest.mark.parametrize("name", ["guest-stacks", "guest-dwarf", "compressed", "pipe"])
def test_a_copy_has_the_same_names_through_files_and_pipes(kvmprof, data, tmp_path, name):
    folder = data / "format-1"
    kvmprof("inject", "-i", folder / f"{name}.data", "-o", "file.data")
    piped = kvmprof("inject", "-b", "-i", "file.data", text=False).stdout
    kvmprof("inject", "--jit", "-o", "again.data", input=piped)
    (tmp_path / "pipe.data").write_bytes(piped)
    symbols = (["--guestroot", "web1=root"] if "guest" in name else ["--kallsyms", "host.kallsyms"])
    paths = [f"{name}.data", *(tmp_path / f"{it}.data" for it in ("file", "pipe", "again"))]
    original, *copies = (
        kvmprof("script", "--symfs", "root", *symbols, "-i", path, cwd=folder).stdout
        for path in paths)
    assert "workload" in original
    assert copies == [original] * 3


def test_perfs_header_and_samples_are_kept(kvmprof, perf, runtime, tmp_path):
    perf("record", *EVENT, "-z", "-N", "-o", "perf.data", runtime, "code=anon", "run=a")
    assert kvmprof("inject", "-f", *FILES).stderr == ""
    expected = features(tmp_path / "perf.data")
    del expected[27]  # the compression
    assert features(tmp_path / "out.data") == expected
    piped = kvmprof("inject", "-i", "perf.data", text=False).stdout
    assert (perf("script").stdout == perf("script", "-i", "out.data").stdout
            == perf("script", "-i", "-", input=piped).stdout != "")


def test_a_folder_becomes_one_file(kvmprof, installed_perf, runtime):
    installed_perf("record", *EVENT, "--threads", "-N", "-o", "perf.data", runtime, "code=anon",
                   "run=a")
    kvmprof("inject", *FILES)
    original = installed_perf("script").stdout
    assert installed_perf("script", "-i", "out.data").stdout == original != ""


def test_unknown_records_and_traces_are_kept(kvmprof, tmp_path):
    trace = c.record(71, struct.pack("<QQQIIII", 16, 0, 0, 0, 1, 0, 0)) + b"sixteen of trace"
    stream = c.record(200, b"from the future") + c.sample() + trace + c.ROUND
    kvmprof("inject", "-o", "out.data", input=c.start() + c.feature(15, b"") + stream)
    assert stream in (tmp_path / "out.data").read_bytes()
    assert 15 in features(tmp_path / "out.data")


def test_bad_input_leaves_the_output_alone(kvmprof, tmp_path):
    (tmp_path / "out.data").write_text("earlier")
    assert "is text" in kvmprof("inject", "-o", "out.data", input="words" * 9, status=1).stderr
    assert (tmp_path / "out.data").read_text() == "earlier"
    assert "cut short" in kvmprof("inject", "-o", "out.data",
                                  input=c.start() + c.sample() + c.sample()[:20]).stderr


def test_ctrl_c_waits_for_the_end_of_a_pipe(kvmprof):
    process = kvmprof.popen("inject", "-o", "out.data", stdin=subprocess.PIPE, text=False)
    process.stdin.write(c.start() + c.sample() * 4000)  # more than a pipe holds
    process.stdin.flush()
    process.send_signal(signal.SIGINT)
    finish(process)
    assert len(kvmprof("script", "-i", "out.data", "-F", "time", "-G").stdout.split()) == 4000


@pytest.fixture
def runtime(compile_program):
    return compile_program("scripted_runtime")


@pytest.fixture
def piped(installed_perf, compile_program, tmp_path):
    """A program, and a pipe of perf's that has no build ids."""
    program = shutil.copy(compile_program("jit_compiler"), tmp_path / "program")
    (tmp_path / "perf.data").write_bytes(
        installed_perf("record", *EVENT, "-o", "-", "sh", "-c", f"exec {program} .",
                       text=False).stdout)
    return program


def test_build_ids_outlast_the_program(kvmprof, perf, compile_program, tmp_path):
    program = shutil.copy(compile_program("known_calls"), tmp_path / "program")
    idle = shutil.copy(compile_program("jit_compiler"), tmp_path / "idle")
    identity = build_id(program)
    symbols = subprocess.check_output(["nm", program], text=True)
    main = int(re.search(r"(\w+) T main\n", symbols)[1], 16)
    (tmp_path / "perf.data").write_bytes(
        c.start() + c.comm(b"program") + c.mapping(bytes(program), size=1 << 20)
        + c.mapping(bytes(idle), 1 << 30) + c.sample(ip=c.CODE + main, stack=[c.CODE + main]))
    assert identity in kvmprof("inject", "-b", "-v", *FILES).stderr
    assert build_ids(perf, "out.data") == {str(program): identity}
    kvmprof("inject", "--buildid-all", "-i", "perf.data", "-o", "all.data")
    assert build_ids(perf, "all.data") == {str(program): identity, str(idle): build_id(idle)}
    stream = kvmprof("inject", "-b", "-i", "perf.data", text=False).stdout
    program.unlink()
    for tool in (kvmprof, perf):
        assert " main\n" in tool("script", "-F", "ip,sym", "-i", "out.data").stdout
        assert " main\n" in tool("script", "-F", "ip,sym", "-i", "-", input=stream).stdout


def test_a_replaced_program_gets_no_build_id(kvmprof, piped, runtime, tmp_path):
    kvmprof("inject", "--buildid-all", *FILES)
    assert build_ids(kvmprof, "out.data")[str(piped)] == build_id(piped)
    os.replace(shutil.copy(runtime, tmp_path / "other"), piped)
    assert f"no build id for {piped}" in kvmprof("inject", "--buildid-all", *FILES).stderr
    assert str(piped) not in build_ids(kvmprof, "out.data")


def test_another_machines_recording_gets_no_build_ids_from_here(kvmprof, runtime):
    recording = c.start() + c.feature(3, c.header_string(b"far")) + c.mapping(bytes(runtime))
    told = kvmprof("inject", "--buildid-all", "-v", "-o", "out.data", input=recording).stderr
    assert "is from far" in told and build_id(runtime) not in told
    kvmprof("inject", "--buildid-all", "--symfs", "/", "-o", "out.data", input=recording)
    assert build_ids(kvmprof, "out.data") == {str(runtime): build_id(runtime)}


@pytest.mark.parametrize("recorder", ["kvmprof", "perf"])
def test_generated_code_has_the_name_of_its_time(kvmprof, perf, runtime, tmp_path, recorder):
    {"kvmprof": kvmprof, "perf": perf}[recorder](
        "record", *EVENT, "-k", "mono", "-N", "-o", "perf.data", runtime, "code=anon",
        "dump=first", "run=first", "dump=second", "code=mprotect", "run=second")
    kvmprof("inject", "-j", *FILES)
    next(tmp_path.glob("jit-*.dump")).unlink()
    for tool in (kvmprof, perf):
        rows = map(str.split, tool("script", "-F", "comm,ip,sym,dso", "-i",
                                   "out.data").stdout.splitlines())
        found = Counter((comm, name, "/jitted-" in dso) for comm, ip, name, dso, *_ in rows
                        if int(ip, 16) >> 12 == PLACE >> 12)
        assert set(found) == {("first", "first", True), ("second", "second", True)}
        listing = tool("annotate", "--stdio", "-i", "out.data", "second").stdout
        assert re.search(r"dec +%?ecx", listing)


def dump_record(kind, time, body):
    return struct.pack("<IIQ", kind, 16 + len(body), time) + body


def load(time, name, address=PLACE, index=0, code=LOOP):
    return dump_record(0, time, struct.pack("<iiQQQQ", c.PID, c.PID, address, address, len(code),
                                            index) + name + b"\0" + code)


def lines(rows, shift=0):
    return dump_record(2, 1, struct.pack("<QQ", PLACE, len(rows)) + b"".join(
        struct.pack("<QII", PLACE + offset + shift, line, 0) + file + b"\0"
        for offset, line, file in rows))


@pytest.fixture
def inject_dump(kvmprof, tmp_path):
    """inject_dump(dump, records) makes out.data, and returns the notes."""
    def inject(dump, records, clock=MONOTONIC):
        path = tmp_path / f"jit-{c.PID}.dump"
        path.write_bytes(struct.pack("<6IQQ", 0x4a695444, 1, 40, 62, 0, c.PID, 0, 0) + dump)
        path.chmod(0o600)
        event = bytearray(c.event())
        event[8 + 43] |= 2  # use_clockid
        struct.pack_into("<i", event, 8 + 92, clock)
        recording = (c.start(event) + c.comm(b"vm") + c.mapping(b"//anon", PLACE, time=2)
                     + c.mapping(bytes(path), time=3) + records)
        return kvmprof("inject", "--jit", "--symfs", "/", "-o", "out.data", input=recording).stderr
    return inject


def hit(time, offset):
    return c.sample(time, PLACE + offset, [PLACE + offset]) + c.ROUND


def shown(tool, field):
    text = tool("script", "-F", f"ip,{field}", "--no-inline", "-i", "out.data").stdout
    return [block.split()[-1] for block in text.strip().split("\n\n")]


@pytest.mark.parametrize("shift", [0, 0x40], ids=["plain", "as V8 and LLVM write them"])
def test_lines(kvmprof, installed_perf, inject_dump, shift):
    rows = [(0, 7, b"a.js"), (5, 300, b"b.js"), (7, 2, b"\xff")]
    inject_dump(lines(rows, shift) + load(10, b"loop"), hit(20, 0) + hit(21, 5) + hit(22, 9))
    for tool in (kvmprof, installed_perf) if installed_perf.is_the_model else [kvmprof]:
        assert shown(tool, "srcline") == ["a.js:7", "b.js:300", "b.js:2"]


def test_the_file_of_a_function(kvmprof, inject_dump, tmp_path):
    # The tables lie 16 bytes after the start of the code, and count from their own places.
    common = struct.pack("<II", 20, 0) + bytes.fromhex("017a5200017810011b0c070890010000")
    function = struct.pack("<IIiI4x", 16, 28, -16 - 32, len(LOOP))
    table = common + function + bytes(4)
    search = struct.pack("<4BiIii", 1, 0x1b, 3, 0x3b, -len(table) - 4, 1, -len(table) - 16, -24)
    sizes = struct.pack("<QQQ", len(table + search), len(search), 0)
    inject_dump(dump_record(4, 1, sizes + table + search) + load(10, b"loop", index=5), hit(20, 0))
    image = tmp_path / f"jitted-{c.PID}-5.so"
    described = subprocess.run(["readelf", "-Wa", "-wf", image], capture_output=True, text=True)
    assert described.stderr == ""
    start = int(re.search(r"(\w+) +10 FUNC .* loop\n", described.stdout)[1], 16)
    assert f"pc={start:016x}..{start + 10:016x}" in described.stdout
    assert "GNU_EH_FRAME" in described.stdout
    assert image.read_bytes()[start:start + 10] == LOOP
    assert build_ids(kvmprof, "out.data") == {str(image): build_id(image)}
    assert image.stat().st_mode & 0o777 == 0o600  # as the dump's


def test_code_that_moves_or_whose_memory_is_mapped_again(kvmprof, perf, inject_dump):
    move = dump_record(1, 30, struct.pack("<iiQQQQQ", c.PID, c.PID, 0, PLACE, PLACE + 64, 10, 0))
    inject_dump(load(10, b"moves") + load(11, b"stays", PLACE + 32) + move,
                hit(5, 0) + hit(20, 0) + hit(40, 0) + hit(41, 64)
                + c.mapping(b"//anon", PLACE, 0x2000, time=50) + hit(60, 32) + hit(61, 64))
    for path in kvmprof.folder.glob("*.dump"):
        path.unlink()
    assert shown(kvmprof, "sym") == shown(perf, "sym") == [
        "[unknown]", "moves", "[unknown]", "moves", "stays", "moves"]


def test_on_another_clock_reused_addresses_get_no_name(installed_perf, inject_dump):
    dump = load(10, b"old") + load(11, b"sole", PLACE + 32) + load(12, b"new", PLACE + 4)
    assert "left out 2 functions" in inject_dump(dump, hit(20, 5) + hit(21, 32), clock=4)
    assert shown(installed_perf, "sym") == ["[unknown]", "sole"]


def test_a_damaged_dump_serves_up_to_the_damage(installed_perf, inject_dump):
    assert "is damaged" in inject_dump(load(10, b"whole") + bytes(16), hit(20, 0))
    assert shown(installed_perf, "sym") == ["whole"]


def test_a_dump_that_is_gone_is_told_of(kvmprof):
    recording = c.start() + c.mapping(b"/gone/jit-100.dump") + c.sample()
    assert "no code from /gone/jit-100.dump" in kvmprof("inject", "-j", "-o", "out.data",
                                                        input=recording).stderr


@pytest.mark.parametrize("command", ["inject", "buildid-cache"])
def test_each_option_of_perfs_is_there_or_refused_with_advice(kvmprof, perf, command):
    ours = kvmprof(command, "--help").stdout
    names = re.findall(r"(?m)^ {2,8}(?:-\w, )?(--[\w-]+)", perf(command, "-h", status=None).stderr)
    assert "--force" in names
    for name in names:
        if not re.search(rf"{name}\s", ours):
            assert kvmprof(command, name, status=2).stderr.startswith(
                f"kvmprof: there is no option {name}: ")
