"""Each note on missing names: a test reads its step, takes it, and sees the names come."""

import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from support import usage
from support.guest_recording import GuestRecording, Run
from support.recording import build_id

WEB, PATH = 500, "/opt/shop/app"
FLAGS = ("-fomit-frame-pointer", "-pthread")
KERNEL = 0xffffffff81000000


class Reader:
    """Someone with a recording of `app`, who has its unstripped build at hand."""

    def __init__(self, kvmprof, program, folder):
        self.kvmprof, self.program, self.folder = kvmprof, program, folder
        self.run = Run(folder / "perf.data")

    def record_in_guest(self, excerpt=None, **changes):
        recording = GuestRecording(self.run, web=WEB)
        if excerpt:
            recording.excerpt(WEB, 1, excerpt)
        recording.map(WEB, 1, self.run.maps_with(self.folder / "app", path=PATH, file=1, **changes))
        recording.run(WEB, 1, self.run.samples)
        recording.save(self.folder / "perf.data")

    def place(self, path, source=None):
        target = self.folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(source or self.program, target))

    def stripped(self, *options):
        target = self.folder / "stripped"
        subprocess.run(["strip", *options, "-o", target, self.program], check=True)
        return target

    def report(self, *options):
        return self.kvmprof("report", "--no-children", "-g", "none", "-d", "app", *options)

    def step(self, *options):
        """The one note on the program's samples."""
        report = self.report(*options)
        assert " spin" not in report.stdout
        note, = (line for line in report.stderr.splitlines() if "have no name" in line)
        return note

    def sees_names(self, *options):
        report = self.report(*options)
        return " spin" in report.stdout and "have no name" not in report.stderr


@pytest.fixture
def reader(kvmprof, perf, compile_program, tmp_path):
    program = compile_program("unwind_cases", *FLAGS)
    app = shutil.copy(program, tmp_path / "app")
    perf("record", "-N", "--no-bpf-event", "-e", "cpu-clock:u", "-F", 2000,
         "--call-graph", "dwarf,1024", "-o", "perf.data", app, "spin")
    return Reader(kvmprof, program, tmp_path)


@pytest.fixture
def other_build(compile_program):
    return compile_program("unwind_cases", *FLAGS, "-Dspin=twirl")


def without_symtab(program):
    """As in an excerpt: the section is listed, and has no bytes."""
    image = bytearray(program.read_bytes())
    (table,), (count,) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<H", image, 60)
    for kind in range(table + 4, table + 64 * count, 64):
        if image[kind:kind + 4] == struct.pack("<I", 2):
            image[kind] = 8
    return bytes(image)


@pytest.mark.parametrize("has_excerpt", [False, True], ids=["no guest files", "no symtab"])
def test_nothing_given(reader, has_excerpt):
    reader.record_in_guest(has_excerpt and without_symtab(reader.program))
    step = reader.step()
    assert "--guestroot VM=DIR" in step and ("guest's memory" in step) == has_excerpt
    reader.place("root" + PATH)
    assert reader.sees_names("--guestroot=web=root")


@pytest.mark.parametrize("has_excerpt", [False, True])
@pytest.mark.parametrize("option, further", [
    ("--guestroot=web=root/500", "--guestroot=web=new"),
    ("--guestmount=root", "--guestroot=web=new"), ("--guestroot=root/500", "--guestroot=new")])
def test_given_folder_lacks_the_build(reader, other_build, has_excerpt, option, further):
    reader.record_in_guest(has_excerpt and without_symtab(reader.program))
    wrong = reader.place("root/500" + PATH, other_build)
    notes = reader.kvmprof("script", option).stderr
    assert "VM=DIR" not in notes and "no symbols from" in notes
    assert ("stacks end in a guest's file that the given" in notes) != has_excerpt
    wrong.unlink()
    path, digits = re.search(r"put (\S+) with build id (\w+) under a new folder, and add that as a "
                             "further --guestroot", reader.step(option)).groups()
    assert digits == build_id(reader.program)
    reader.place("new" + path)
    assert reader.sees_names(option, further)


@pytest.mark.parametrize("source", ["excerpt", "root"])
def test_stripped_in_a_guest(reader, source):
    reader.record_in_guest(source == "excerpt" and reader.stripped().read_bytes())
    reader.place("root" + PATH, reader.stripped())
    (reader.folder / "host").mkdir()
    options = ["--symfs=host"] + ["--guestroot=web=root"] * (source == "root")
    place = re.search(r"put its debug file at (\S+) on this host, under --symfs",
                      reader.step(*options))[1]
    reader.place("host" + place)
    assert reader.sees_names(*options)


def test_no_file_is_asked_for_where_none_would_be_taken(reader):
    reader.place("root" + PATH)
    reader.record_in_guest(build_id="", size=0)
    for options in [], ["--guestroot=root"]:
        assert "files with build ids, and record again" in reader.step(*options)
        assert "--guestroot" not in reader.kvmprof("script", *options).stderr
    reader.record_in_guest()
    assert reader.sees_names("--guestroot=root")


def test_without_tasks_and_then_without_maps(reader):
    def notes(add_samples):
        recording = GuestRecording(reader.run, web=WEB)
        add_samples(recording)
        recording.save(reader.folder / "perf.data")
        return reader.kvmprof("report").stderr

    sample = reader.run.samples[-1]
    assert "--guest-tasks" in notes(lambda recording: recording.sample(WEB, sample))
    with_tasks = notes(lambda recording: recording.run(WEB, 1, [sample]))
    assert "could not be read" in with_tasks and "--guest-tasks" not in with_tasks


def test_guest_kernel_with_symbols_is_not_asked_for_again(reader):
    sample = bytearray(reader.run.samples[-1])
    struct.pack_into("<Q", sample, 8, KERNEL + 0x4000_0000)
    for has_symbols in False, True:
        recording = GuestRecording(reader.run, web=WEB)
        if has_symbols:
            recording.kernel(WEB, KERNEL, KERNEL + 16, f"{KERNEL:x} T _stext\n", "ab" * 20)
        recording.sample(WEB, sample)
        recording.save(reader.folder / "perf.data")
        notes = reader.kvmprof("report").stderr
        assert ("outside their symbols" in notes, "record with --vm" in notes) == (
            has_symbols, not has_symbols)


def test_hosts_file_is_gone(reader):
    (reader.folder / "app").unlink()
    (reader.folder / "host").mkdir()
    step = reader.step()
    assert step == reader.step("--symfs=host")
    reader.place("host" + re.search(r"put (\S+) with build id \w+ under the folder that --symfs",
                                    step)[1])
    assert reader.sees_names("--symfs=host")


def test_hosts_file_is_stripped(reader):
    reader.place(f"host{reader.folder}/app", reader.stripped())
    assert "install their debug symbols, under --symfs" in reader.step("--symfs=host")
    reader.place(f"host/usr/lib/debug{reader.folder}/app.debug")
    assert reader.sees_names("--symfs=host")


def test_symbol_table_that_leaves_a_function_out(reader):
    reader.place("app", reader.stripped("--keep-symbol=main"))
    assert "--group-unnamed" in reader.step()
    grouped = reader.report("--group-unnamed").stdout
    assert " app+0x" in grouped and " app+0x" not in reader.report().stdout
    assert "put the unstripped build in its place" in reader.step()
    reader.place("app")
    assert reader.sees_names()


def test_excerpt_without_unwind_tables(reader):
    bare = reader.stripped("--keep-symbol=spin", "-R", ".eh_frame", "-R", ".eh_frame_hdr")
    reader.record_in_guest(bare.read_bytes())
    notes = reader.kvmprof("script").stderr
    assert "pass the whole file with --guestroot VM=DIR" in notes and "not found;" not in notes
    reader.place("root" + PATH)
    assert "of the stacks end" not in reader.kvmprof("script", "--guestroot=web=root").stderr


def test_top_names_no_option_that_it_lacks(kvmprof, compile_program, tmp_path):
    subprocess.run(["strip", "-o", tmp_path / "bare", compile_program("spinner", "-pthread")],
                   check=True)
    with subprocess.Popen([tmp_path / "bare", "60000"], stdin=subprocess.DEVNULL) as program:
        try:
            top = kvmprof.popen("top", "--stdio", "-d", 1, "-e", "cpu-clock:u", "-p", program.pid,
                                stdout=subprocess.DEVNULL)
            note = next(line for line in top.stderr if "have no name" in line)
        finally:
            program.kill()
    assert "install their debug symbols" in note
    assert set(re.findall(r"--[\w-]+", note)) <= usage.options(kvmprof("top", "--help").stdout)


def test_jit_map_is_missing_and_then_too_old(reader):
    """The program's map passes for generated code."""
    path = bytes(reader.folder / "app")
    data = reader.folder / "perf.data"
    data.write_bytes(data.read_bytes().replace(path, b"//anon".ljust(len(path), b"\0")))
    pid, = struct.unpack_from("<i", reader.run.samples[-1], 16)
    jit_map = reader.folder / f"host/tmp/perf-{pid}.map"
    jit_map.parent.mkdir(parents=True)

    def report():
        return reader.kvmprof("report", "--symfs=host", "-g", "none")

    assert "have the runtime write /tmp/perf-PID.map" in report().stderr
    jit_map.write_text("")
    assert "that its JIT map lacks" in report().stderr
    code, = (each for each in reader.run.maps if each.path == path.decode())
    jit_map.write_text(f"{code.start:x} {code.end - code.start:x} compiled\n")
    assert "compiled" in report().stdout and "generated code" not in report().stderr
