"""Each source of names for host programs, with a program that has no other."""

import collections
import random
import re
import shutil
import socketserver
import subprocess
from pathlib import Path

import pytest

from support.debuginfod import Debuginfod
from support.parse import report_counts
from support.recording import build_id

SOURCE = Path(__file__).resolve().parent.parent / "programs/named.c"
BOTH = {"local_work", "exported_work"}
INLINED = ("inlined_inner", "inlined_outer", "local_work")
OTHER_BUILD = "-Wl,--build-id=0x0123456789abcdef"


def run(*command, **options):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def build_id_path(root, path):
    digits = build_id(path)
    return root / "usr/lib/debug/.build-id" / digits[:2] / f"{digits[2:]}.debug"


def inside(root, path):
    return root / path.relative_to("/")


def place(file, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    file.rename(destination)


def split(program, link=False):
    """Strips the program, and returns the file with what it lost."""
    debug = program.with_name("split-off")
    run("objcopy", "--only-keep-debug", program, debug)
    run("objcopy", "--strip-all", *([f"--add-gnu-debuglink={debug}"] if link else []), program)
    return debug


@pytest.fixture
def build(compile_program, tmp_path):
    """A copy of the program, which the test may change."""
    def copy(*flags, name="named"):
        return Path(shutil.copy(compile_program("named", *flags), tmp_path / name))
    return copy


@pytest.fixture
def record(kvmprof):
    def run_recorded(*command):
        kvmprof("record", "-N", "-e", "cpu-clock:u", "-F", "10000", "-g", "-o", "perf.data", "--",
                *command)
    return run_recorded


@pytest.fixture
def report(kvmprof):
    """The symbols that have samples, and the notes."""
    def read(*options, **environment):
        output = kvmprof("report", "--stdio", "-n", "-g", "none", "--no-children", "--no-inline",
                         "-s", "sym", *options, env=environment)
        return set(report_counts(output.stdout)), output.stderr
    return read


@pytest.fixture
def work(report):
    """Those of the program's two busy functions that got their names."""
    return lambda *options, **environment: report(*options, **environment)[0] & BOTH


@pytest.fixture
def stacks(kvmprof):
    """How often each three innermost frames occur."""
    def read(*options, **environment):
        text = kvmprof("script", "--inline", "-F", "ip,sym", *options, env=environment).stdout
        return collections.Counter(
            tuple(line.split()[1] for line in block.strip().splitlines()[:3])
            for block in text.split("\n\n"))
    return read


@pytest.fixture
def root(tmp_path):
    """A folder for --symfs."""
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


def test_symtab(build, record, work):
    record(build("-g0"))
    assert work() == BOTH


def test_dynsym_lends_no_name_to_a_neighbour(build, record, work, kvmprof):
    program = build("-rdynamic")
    record(program)
    options = "report", "--stdio", "-n", "-g", "none", "--no-children", "-s", "sym"
    with_symtab = report_counts(kvmprof(*options).stdout)
    split(program)
    assert work() == {"exported_work"}
    assert report_counts(kvmprof(*options).stdout)["exported_work"] == with_symtab["exported_work"]


@pytest.mark.parametrize("flags", [(), ("-fcf-protection", "-Wl,-z,ibtplt")])
def test_plt(compile_program, record, report, flags):
    record(compile_program("plt_spinner", "-fno-pie", "-no-pie", "-Wl,-z,lazy", *flags))
    assert "getppid@plt" in report()[0]


def add_mini_debug(program, damage=lambda packed: packed):
    debug = split(program)
    run("objcopy", "--strip-all", "--keep-symbol=local_work", debug)
    run("xz", debug)
    packed = debug.with_suffix(".xz")
    packed.write_bytes(damage(packed.read_bytes()))
    run("objcopy", f"--add-section=.gnu_debugdata={packed}", program)


def test_debugdata_is_merged_with_dynsym(build, record, work):
    program = build("-rdynamic")
    add_mini_debug(program)
    record(program)
    assert work() == BOTH


def test_debugdata_that_is_cut_short_is_left_out(build, record, work):
    program = build("-rdynamic")
    add_mini_debug(program, damage=lambda packed: packed[:len(packed) // 2])
    record(program)
    assert work() == {"exported_work"}


@pytest.mark.parametrize("style", ["sha1", "none"])
def test_debuglink_is_followed_to_each_folder(build, record, work, root, style):
    program = build(f"-Wl,--build-id={style}")
    debug = split(program, link=True)
    record(program)
    assert work() == BOTH

    place(program, inside(root, program))
    assert work("--symfs", root) == set()
    for folder in (inside(root, program.parent) / ".debug",
                   inside(root / "usr/lib/debug", program.parent)):
        place(debug, folder / debug.name)
        debug = folder / debug.name
        assert work("--symfs", root) == BOTH


@pytest.mark.parametrize("style", ["sha1", "none"])
def test_debuglink_to_another_build_is_refused(build, record, report, style):
    program = build(f"-Wl,--build-id={style}")
    debug = split(program, link=True)
    assert split(build(OTHER_BUILD, name="other")) == debug
    record(program)
    names, notes = report()
    assert not names & BOTH
    assert f"{debug} is not used: it is of another build" in notes


def test_build_id_folder(build, record, work, root):
    program = build()
    destination = build_id_path(root, program)
    record(program)
    place(split(program), destination)
    assert work("--symfs", root) == BOTH, "the debug file alone is enough"
    place(program, inside(root, program))
    assert work("--symfs", root) == BOTH
    place(split(build(OTHER_BUILD)), destination)
    assert work("--symfs", root) == set()


def test_dwarf_is_found_for_a_program_that_kept_its_symtab(build, record, stacks, root):
    program = build()
    record(program)
    place(Path(shutil.copy(program, root)), build_id_path(root, program))
    run("objcopy", "--strip-debug", program)
    assert INLINED not in stacks()
    place(program, inside(root, program))
    assert INLINED in stacks("--symfs", root)


@pytest.mark.parametrize("flags", [
    ("-gdwarf-4",), ("-gdwarf-5",), ("-gz",), ("-flto",), ("-gsplit-dwarf",),
    ("-gdwarf-4", "-gsplit-dwarf")], ids=" ".join)
def test_forms_of_dwarf(build, record, stacks, flags):
    record(build(*flags))
    assert INLINED in stacks()


def test_units_are_found_without_aranges(build, record, stacks):
    program = build()
    run("objcopy", "--remove-section=.debug_aranges", program)
    record(program)
    assert INLINED in stacks()


def test_dropped_code_lends_no_lines(build, record, kvmprof):
    def lines():
        text = kvmprof("script", "-G", "-F", "ip,sym,srcline").stdout
        return {int(line) for line in re.findall(r"named\.c:(\d+)", text)}

    source = SOURCE.read_text().splitlines()
    record(build("-DWITH_DROPPED_CODE"))
    assert source.index("  for (int i = 0; i < ROUNDS; i++) sink--;") + 1 in lines()
    record(build("-DWITH_DROPPED_CODE", "-ffunction-sections", "-Wl,--gc-sections"))
    assert not [line for line in lines() if "TIMES_8" in source[line - 1]]


def test_damaged_dwarf_leaves_the_symbols(build, record, kvmprof):
    program = build()
    record(program)
    sound = program.read_bytes()
    sections = re.findall(r"\.debug_\w+ +PROGBITS +\w+ (\w+) (\w+)", run("readelf", "-SW", program))
    assert sections
    choose = random.Random(1)
    for offset, size in sections * 5:
        damaged = bytearray(sound)
        for _ in range(4):
            damaged[int(offset, 16) + choose.randrange(int(size, 16))] = choose.randrange(256)
        program.write_bytes(damaged)
        assert "exported_work" in kvmprof("script", "--inline", "-F", "ip,sym,srcline").stdout


@pytest.fixture
def share_dwarf(require):
    """Moves the names in a program's DWARF to a file that it then calls `link`."""
    require(shutil.which("dwz"), "dwz is not installed; run tools/setup")

    def share(program, link):
        twin = shutil.copy(program, program.with_name("twin"))
        shared = program.with_name("shared")
        run("dwz", "-m", shared, "-M", link, program, twin)
        assert b"inlined_inner" not in program.read_bytes()
        return shared
    return share


def test_dwz_file_by_build_id(build, record, stacks, share_dwarf, root):
    program = build()
    shared = share_dwarf(program, "/nowhere")
    record(program)
    place(program, inside(root, program))
    assert INLINED not in stacks("--symfs", root)
    place(shared, build_id_path(root, shared))
    assert INLINED in stacks("--symfs", root)


def test_dwz_file_beside_the_target_of_a_link(build, record, stacks, share_dwarf, root):
    program = build()
    place(share_dwarf(program, "../.dwz/shared"), root / "usr/lib/debug/.dwz/shared")
    record(program)
    link = build_id_path(root, program)
    place(split(program), root / "usr/lib/debug/bin/named.debug")
    link.parent.mkdir(parents=True)
    link.symlink_to("../../bin/named.debug")
    assert INLINED in stacks("--symfs", root)


def test_another_dwz_file_is_refused(build, record, stacks, share_dwarf, kvmprof, tmp_path):
    program = build()
    shared = share_dwarf(program, tmp_path / "shared")
    record(program)
    assert INLINED in stacks()
    digits = bytes.fromhex(build_id(shared))
    shared.write_bytes(shared.read_bytes().replace(digits, digits[::-1]))
    output = kvmprof("script", "--inline")
    assert "local_work" in output.stdout and "inlined_inner" not in output.stdout
    assert f"their names are in {shared}" in output.stderr


@pytest.fixture
def debuginfod():
    with Debuginfod() as server:
        yield server


def test_debuginfod_gives_a_debug_file(build, record, work, debuginfod):
    program = build()
    debuginfod.take(build_id(program), "debuginfo", split(program))
    record(program)
    assert work() == set()
    assert debuginfod.requests == []
    assert work(DEBUGINFOD_URLS=debuginfod.url) == BOTH


def test_debuginfod_gives_program_and_dwz_file(build, record, stacks, share_dwarf, debuginfod):
    program = build()
    shared = share_dwarf(program, "/nowhere")
    record(program)
    debuginfod.take(build_id(shared), "debuginfo", shared)
    debuginfod.take(build_id(program), "executable", program)
    assert INLINED in stacks(DEBUGINFOD_URLS=debuginfod.url)


class KeptAlive(socketserver.ThreadingMixIn, Debuginfod):
    """Remembers the connection on which each request came."""

    class Handler(Debuginfod.Handler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.server.ports[self.path] = self.client_address[1]
            super().do_GET()

    def __init__(self):
        super().__init__()
        self.ports = {}


def test_debuginfod_connections_are_used_again(build, record, stacks, share_dwarf):
    program = build()
    shared = share_dwarf(program, "/nowhere")
    record(program)
    with KeptAlive() as server:
        server.take(build_id(shared), "debuginfo", shared)
        server.take(build_id(program), "executable", program)
        assert INLINED in stacks(DEBUGINFOD_URLS=server.url)
    assert len(set(server.ports.values())) < len(server.ports)


def test_debuginfod_is_not_trusted(build, record, work, debuginfod):
    program = build("-s")
    debuginfod.take(build_id(program), "debuginfo", split(build(OTHER_BUILD, name="other")))
    record(program)
    assert work(DEBUGINFOD_URLS=debuginfod.url) == set()
    assert set(debuginfod.files) <= set(debuginfod.requests)


def test_the_last_entry_of_a_jit_map_wins(compile_program, record, report, root):
    (root / "tmp").mkdir()
    record(compile_program("jit_compiler"), root / "tmp")
    names = report("--symfs", root)[0]
    assert "compiled again" in names and "thrown away" not in names
