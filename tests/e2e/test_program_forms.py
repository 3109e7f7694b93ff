"""Programs and debug files in each form that toolchains leave, against their plain form."""

import re
import shutil
from pathlib import Path

import pytest

from support.every_byte import EveryByte, change_header, drop_section_headers, run, symbols_of
from support.parse import script_samples
from support.recording import build_id

PROGRAMS = Path(__file__).resolve().parent.parent / "programs"
ONE_BUILD = "-Wl,--build-id=0x" + "cd" * 20
ZSTD = "--compress-debug-sections=zstd"


@pytest.fixture
def copy_of(compile_program, tmp_path):
    def copy(name, *flags, to="app"):
        return Path(shutil.copy(compile_program(name, *flags), tmp_path / to))
    return copy


def covered_by(program, names):
    """What nm says of each byte of these functions."""
    return {start + offset: name for name, (start, size) in symbols_of(program).items()
            if name in names for offset in range(size)}


@pytest.mark.parametrize("strip", [["-s"], ["-x"], ["-s", "-R", ".eh_frame_hdr"], "headers"],
                         ids=str)
def test_a_symbol_without_a_size_ends_with_its_code(kvmprof, copy_of, strip):
    library = copy_of("unsized_routines.s", "-shared", "-fuse-ld=gold")  # it keeps labels hidden
    code = EveryByte(kvmprof, library)
    starts = {name: start for name, (start, _) in symbols_of(library).items()
              if name != "second_way_in" and not name.endswith("_alias")}
    whole = code.names()
    routines = ["before_unwind_entry", "with_unwind_entry", "inside_unwind_entry", "with_branches",
                "with_tail_call", "before_hidden_label"]
    truth = {address: name for name in routines for address in
             range(starts[name], min(start for start in starts.values() if start > starts[name]))}
    assert {address: name for address, name in whole.items() if name in routines} == truth

    alias = symbols_of(library)["sized_alias"][0]
    run("strip", *(["-s"] if strip == "headers" else strip), library)
    if strip == "headers":
        drop_section_headers(library)
    names = code.names()
    assert names.pop(alias).endswith("sized_alias")
    assert names == truth


@pytest.mark.parametrize("linker, damage", [
    ("bfd", dict(shoff=0, shnum=0, shstrndx=0)), ("bfd", dict(shoff=1 << 40)),
    ("bfd", dict(shoff=64)), ("bfd", dict(shnum=0xfeff)), ("bfd", dict(shstrndx=0)),
    ("gold", dict(shnum=0)), ("lld", dict(shoff=0, shnum=0)), ("mold", dict(shoff=0, shnum=0))],
    ids=str)
def test_names_without_section_headers(kvmprof, copy_of, require, linker, damage):
    require(shutil.which(f"ld.{linker}"), f"ld.{linker} is not installed; run tools/setup")
    hashing = "sysv" if linker == "gold" else "gnu"
    program = copy_of("plt_spinner", "-rdynamic", f"-fuse-ld={linker}", ONE_BUILD,
                      f"-Wl,--hash-style={hashing}")
    sound = program.read_bytes()
    for section, name in (".text", "main"), (".plt", "dlsym@plt"):
        program.write_bytes(sound)
        code = EveryByte(kvmprof, program, section)
        run("strip", program)
        stripped = code.names()
        change_header(program, **damage)
        assert name in stripped.values() and code.names() == stripped


def stacks_of(kvmprof, *options):
    return [tuple(sample.stack) for sample in
            script_samples(kvmprof("script", "--no-inline", *options).stdout)]


def record_stacks(kvmprof, program):
    kvmprof("record", "-N", "-e", "cpu-clock:u", "-F", 2000, "--call-graph", "dwarf,1024", program)


def test_unwind_tables_without_section_headers(kvmprof, copy_of):
    """libunwind cannot read rules from the code, so it needs the tables."""
    program = copy_of("named", "-rdynamic", "-fomit-frame-pointer", "-s")
    drop_section_headers(program)
    record_stacks(kvmprof, program)
    stacks = stacks_of(kvmprof, "--unwinder=libunwind")
    assert ("exported_work", "main") in {stack[:2] for stack in stacks}


def link_debug_file(program, original):
    debug = program.with_name("app.debug")
    run("objcopy", "--only-keep-debug", original, debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program)
    return debug


def test_a_debug_file_follows_a_program_that_was_moved(kvmprof, copy_of):
    flags = "-rdynamic", "-no-pie", "-fomit-frame-pointer", "-fno-asynchronous-unwind-tables"
    program = copy_of("named", *flags, ONE_BUILD, "-Wl,-Ttext-segment=0x400000")
    record_stacks(kvmprof, program)
    code = EveryByte(kvmprof, program)
    frames = code.frames()
    assert any("inlined_inner" in lines for lines in frames.values())
    link_debug_file(program, copy_of("named", *flags, ONE_BUILD, "-Wl,-Ttext-segment=0x7000000",
                                     to="before"))
    assert code.frames() == frames
    stacks = stacks_of(kvmprof, "--unwinder=libunwind")
    assert ("local_work", "main") in {stack[:2] for stack in stacks}


@pytest.mark.parametrize("rewriting", ["-O2", "-Wl,--sort-section=name"])
def test_a_debug_file_of_rewritten_code_is_refused(kvmprof, copy_of, rewriting):
    flags = "-rdynamic", "-ffunction-sections", ONE_BUILD
    program = copy_of("named", *flags)
    code = EveryByte(kvmprof, program)
    truth = covered_by(program, {"main", "exported_work", "_start"})
    debug = link_debug_file(program, copy_of("named", *flags, rewriting, to="before"))
    assert code.names() == truth
    assert f"{debug} is not used: its code is laid out otherwise" in code.notes
    assert not any("named.c" in "".join(lines) for lines in code.frames().values())


@pytest.mark.parametrize("flags", [
    "-fuse-ld=bfd -Wl,-z,max-page-size=0x200000", "-fuse-ld=bfd -Wl,-z,noseparate-code",
    "-fuse-ld=bfd -no-pie -Wl,-Ttext=0x800000", "-fuse-ld=gold", "-fuse-ld=lld",
    "-fuse-ld=lld -Wl,-z,separate-code", "-fuse-ld=lld -Wl,-z,max-page-size=0x10000",
    "-fuse-ld=mold", "-fuse-ld=mold -Wl,-z,separate-loadable-segments"])
def test_a_debug_file_alone(kvmprof, copy_of, require, tmp_path, flags):
    require(shutil.which("ld." + flags.split()[0].split("=")[1]), "no such linker; run tools/setup")
    program = copy_of("named", ONE_BUILD, *flags.split())
    code = EveryByte(kvmprof, program)
    truth = covered_by(program, {"main", "exported_work", "local_work"})
    debug = tmp_path / f"root/usr/lib/debug/.build-id/cd/{build_id(program)[2:]}.debug"
    debug.parent.mkdir(parents=True)
    run("objcopy", "--only-keep-debug", program, debug)
    names = code.names("--symfs", tmp_path / "root")
    assert not names if "-Ttext" in flags else truth.items() <= names.items()


@pytest.fixture
def two_units(kvmprof, tmp_path):
    """Builds ./app, and gives its code and the frames there without the `extra` flags."""
    def build(version, *extra, compiler="c++"):
        def link(*flags):
            for name, unit in ("first.o", "-DFIRST_UNIT"), ("second.o", "-DSECOND_UNIT"):
                run(compiler, "-O2", version, "-c", PROGRAMS / "two_units.cpp", unit, "-o", name,
                    *flags, cwd=tmp_path)
            run("c++", "first.o", "second.o", ONE_BUILD, "-o", "app", cwd=tmp_path)

        link()
        code = EveryByte(kvmprof, tmp_path / "app")
        frames = code.frames()
        oracle = "addr2line" if compiler == "c++" else "llvm-addr2line"
        told = run(oracle, "-ife", tmp_path / "app", *map(hex, code.addresses))
        assert len(re.findall(r"(?m)^(_ZN5units5Tally3addEl|add)$", told)) == sum(
            lines.count("units::Tally::add") for lines in frames.values()) > 30
        if extra:
            link(*extra)
        return code, frames
    return build


@pytest.mark.parametrize("method", ["zlib-gabi", "zlib-gnu", "zstd"])
def test_compressed_dwarf(two_units, tmp_path, method):
    code, frames = two_units("-gdwarf-5")
    program = tmp_path / "app"
    run("objcopy", f"--compress-debug-sections={method}", program)
    assert (code.frames(), code.notes) == (frames, "")

    offset = re.search(r"debug_info +PROGBITS +\w+ (\w+)", run("readelf", "-SW", program))[1]
    with program.open("r+b") as file:
        file.seek(int(offset, 16) + 12)
        file.write(bytes(32))
    assert code.frames() != frames and "its DWARF is damaged" in code.notes


@pytest.mark.parametrize("flags", [("-gdwarf-4",), ("-gdwarf-5",),
                                   ("-gdwarf-5", "-fdebug-types-section")], ids=" ".join)
def test_split_dwarf(two_units, tmp_path, flags):
    code, frames = two_units(flags[0], "-gsplit-dwarf", *flags[1:])
    assert (code.frames(), code.notes) == (frames, "")
    for name, method in ("first.dwo", "zlib"), ("second.dwo", "zstd"):
        run("objcopy", f"--compress-debug-sections={method}", tmp_path / name)
    assert (code.frames(), code.notes) == (frames, "")
    shutil.copy(tmp_path / "first.dwo", tmp_path / "second.dwo")
    assert code.frames() != frames and f"such as {tmp_path}/second.dwo" in code.notes


def test_a_skeleton_with_inlined_calls_of_its_own(two_units, require):
    """rustc writes those too."""
    require(shutil.which("clang++") and shutil.which("llvm-addr2line"), "LLVM is not installed",
            optional=True)
    code, frames = two_units("-gdwarf-4", "-gsplit-dwarf", "-fsplit-dwarf-inlining",
                             compiler="clang++")
    assert (code.frames(), code.notes) == (frames, "")


# GNU's dwp knows no DWARF 5, and llvm-dwp 14 never ends on that of GCC.
@pytest.mark.parametrize("version, compiler, packer", [
    ("-gdwarf-4", "c++", "dwp"), ("-gdwarf-5", "clang++", "llvm-dwp")])
def test_packed_dwarf(two_units, require, tmp_path, version, compiler, packer):
    require(shutil.which(compiler) and shutil.which(packer), f"{packer} is not installed",
            optional=packer == "llvm-dwp")
    code, frames = two_units(version, "-gsplit-dwarf", compiler=compiler)
    run(packer, "-o", "package", "first.dwo", "second.dwo", cwd=tmp_path)
    for name in "first.dwo", "second.dwo":
        (tmp_path / name).unlink()
    assert code.frames() != frames
    package = Path(re.search(r"their package at (\S+)", code.notes)[1])
    (tmp_path / "package").rename(package)
    assert (code.frames(), code.notes) == (frames, "")
    run("objcopy", ZSTD, package)
    assert (code.frames(), code.notes) == (frames, "")


@pytest.mark.parametrize("options", [(), ("-5",)], ids=["gnu", "standard"])
def test_shared_dwarf(two_units, require, tmp_path, options):
    require(shutil.which("dwz"), "dwz is not installed; run tools/setup")
    code, frames = two_units("-gdwarf-5")
    shutil.copy(tmp_path / "app", tmp_path / "twin")
    run("dwz", *options, "-m", "shared", "app", "twin", cwd=tmp_path)
    assert (code.frames(), code.notes) == (frames, "")
    run("objcopy", ZSTD, tmp_path / "shared")
    assert (code.frames(), code.notes) == (frames, "")
    shutil.copy(tmp_path / "twin", tmp_path / "shared")
    assert code.frames() != frames and "their names are in" in code.notes


def test_ocaml_and_java_names(kvmprof, perf, tmp_path):
    names = ["camlQueue__drain_17", "camlOps__$3e$3e$3d_12", "camlQueue.drain_17", "caml_call_gc",
             "camlStdlib__List$map_12", "Ldemo/Cart;total()I", "La/B;<init>(CSFDB)V",
             "La/B;f(Ljava/lang/String;I[[JZ)La/B;", "La/B;main([Ljava/lang/String;)V",
             "La/B$$Lambda$1.0x0008;run()V", "main.(*T).Load", "Load(int)"]
    (tmp_path / "names.s").write_text("".join(
        f'.type "{name}", @function\n"{name}": ret\n.size "{name}", 1\n' for name in names))
    run("cc", "-shared", "-nostdlib", ONE_BUILD, "names.s", "-o", "names.so", cwd=tmp_path)
    ours = list(EveryByte(kvmprof, tmp_path / "names.so").names().values())
    theirs = perf("script", "-i", "-", "-G", "-F", "ip,sym",
                  input=(tmp_path / "every-byte.data").read_bytes()).stdout
    assert ours == [line.split(None, 1)[1] for line in theirs.splitlines()]
    assert ours[0] == "Queue.drain_17"
