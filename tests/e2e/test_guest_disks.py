"""What kvmprof asks of libguestfs and keeps of its answers. A stand-in serves folders as disks."""

import os
import shutil
import struct
import subprocess

import pytest

from support.guest_recording import GuestRecording, Run
from support.parse import script_samples
from support.recording import build_id
from support.tool import Tool

WEB, DB = 500, 600
PATH = "/opt/shop/app"
IMAGE = "--guestroot=web=disk.img"
FLAGS = ("-fomit-frame-pointer", "-pthread")


@pytest.fixture(scope="module")
def program(compile_program):
    return compile_program("unwind_cases", *FLAGS)


@pytest.fixture(scope="module")
def run(installed_perf_path, program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    perf = Tool(installed_perf_path, folder)
    perf("record", "-N", "-B", "--no-bpf-event", "-e", "cpu-clock:u",
         "-F", 2000, "--call-graph", "dwarf", "-o", "perf.data",
         program, "spin")
    return Run(folder / "perf.data")


class Bench:
    """Two guests that run the program, and a disk whose file system is the folder `root`."""

    def __init__(self, kvmprof, run, program, folder):
        self.kvmprof, self.run, self.program, self.folder = kvmprof, run, program, folder
        self.env = {"LD_LIBRARY_PATH": str(folder / "lib"), "GUESTFS_LOG": str(folder / "log")}
        (folder / "disk.img").write_text(f"{folder}/root\n")
        self.record()

    def record(self, disks=(), host=os.uname().nodename, outer_path="", **changes):
        recording = GuestRecording(self.run, web=WEB, db=DB)
        recording.hostname(host)
        recording.disks(WEB, disks)
        for vm in WEB, DB:
            recording.map(vm, 1, self.run.maps_with(self.program, **{"path": PATH, **changes}),
                          outer_path)
            recording.run(vm, 1, self.run.samples)
        recording.save(self.folder / "perf.data")

    def install(self, source, path=PATH):
        target = self.folder / f"root{path}"
        target.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(source, target)

    def __call__(self, *words, env=None, **settings):
        return self.kvmprof(*words, env=self.env | (env or {}), **settings)

    def is_named(self, *options, vm="web"):
        samples = script_samples(self("script", "--vm", vm, *options).stdout)
        return any(sample.stack[:4] == ["spin", "middle", "outer", "main"] for sample in samples)

    def asked(self):
        log = self.folder / "log"
        return log.read_text().splitlines() if log.exists() else []


@pytest.fixture
def bench(kvmprof, run, program, compile_program, tmp_path):
    (tmp_path / "lib").mkdir()
    shutil.copy(compile_program("folder_guestfs", "-shared", "-fPIC"),
                tmp_path / "lib/libguestfs.so.0")
    return Bench(kvmprof, run, program, tmp_path)


def test_one_start_serves_every_later_command_and_only_that_guest(bench, program, tmp_path):
    bench.install(program)
    bench.install(program, "/bin/unused")
    assert bench.is_named(IMAGE)
    shutil.rmtree(tmp_path / "root")
    assert bench.is_named(IMAGE)
    report = bench("report", IMAGE)
    assert "not found on" in report.stderr and "libguestfs" not in report.stderr  # libc
    assert "spin" in bench("diff", IMAGE, "perf.data", "perf.data").stdout
    assert "spin" in bench("annotate", IMAGE, "--vm=web", "spin").stdout
    bench("archive", IMAGE)
    assert bench.asked() == ["disk.img raw ro", "launch"]
    assert not bench.is_named(IMAGE, vm="db") and not bench.is_named()
    assert not list(tmp_path.rglob("unused")) and not (tmp_path / ".debug").exists()
    assert list((tmp_path / ".cache/kvmprof/disks").rglob("app"))


def test_another_build_is_not_kept(bench, compile_program, tmp_path):
    bench.install(compile_program("unwind_cases", *FLAGS, "-Dspin=twirl"))
    assert "twirl" not in bench("script", IMAGE).stdout
    assert not [path for path in (tmp_path / ".cache").rglob("*") if path.is_file()]


def test_a_folder_makes_up_for_a_disk_as_the_note_says(bench, program, tmp_path):
    notes = bench("script", "--vm=web", IMAGE).stderr
    assert f"put {PATH} with build id {build_id(program)} under a new folder" in notes
    assert "VM=" not in notes
    bench.install(program)
    (tmp_path / "root").rename(tmp_path / "new")
    assert bench.is_named(IMAGE, "--guestroot=web=new")


def test_kept_files_may_be_deleted(bench, program, tmp_path):
    bench.install(program)
    assert bench.is_named(IMAGE)
    shutil.rmtree(tmp_path / ".cache/kvmprof/disks")
    assert bench.is_named(IMAGE) and bench.asked().count("launch") == 2


def test_a_new_recording_looks_again(bench, program):
    assert not bench.is_named(IMAGE)
    bench.install(program)
    assert not bench.is_named(IMAGE)
    bench.record(disks=[("/other", "raw")])
    assert bench.is_named(IMAGE)


@pytest.mark.parametrize("root", ["", "/srv/image"])
@pytest.mark.parametrize("place", ["id", "link"])
def test_debug_files_also_of_a_container(bench, program, tmp_path, root, place):
    bench.record(outer_path=root and root + PATH)
    digits = build_id(program)
    subprocess.run(["objcopy", "--only-keep-debug", program, tmp_path / "app.dbg"], check=True)
    subprocess.run(["objcopy", "--strip-all", f"--add-gnu-debuglink={tmp_path}/app.dbg",
                    bench.install(program, root + PATH)], check=True)
    name = f".build-id/{digits[:2]}/{digits[2:]}.debug" if place == "id" else "opt/shop/app.dbg"
    bench.install(tmp_path / "app.dbg", f"{root}/usr/lib/debug/{name}")
    assert bench.is_named(IMAGE)


def test_file_without_a_build_id_goes_by_its_size(bench, program):
    bench.install(program)
    bench.record(build_id="")
    assert bench.is_named(IMAGE)
    bench.record(build_id="", size=1234)
    assert not bench.is_named(IMAGE)


@pytest.mark.parametrize("path", ["/../../../../../../escaped", "/a b/-x;$(c)\"'/escaped"])
def test_paths_stay_in_the_cache(bench, program, tmp_path, path):
    bench.install(program, os.path.normpath(path))
    bench.record(path=path)
    assert bench.is_named(IMAGE)
    assert sorted(found.relative_to(tmp_path).parts[0]
                  for found in tmp_path.rglob("escaped")) == [".cache", "root"]


def test_failed_appliance_is_an_error_and_is_not_remembered(bench, program):
    bench.install(program)
    assert "appliance died" in bench("report", IMAGE, env={"GUESTFS_DIES": "1"}, status=1).stderr
    assert bench.is_named(IMAGE)


def test_noted_disks(bench, program, tmp_path):
    bench.install(program)
    bench.record(disks=[(f"{tmp_path}/disk.img", "qcow2"), ("disk.img", "raw"), ("/dev/null", "")])
    assert not bench.is_named() and not bench.asked()
    assert bench.is_named("--guest-disks") and not bench.is_named("--guest-disks", vm="db")
    assert bench.asked() == ["disk.img qcow2 ro", "launch"]
    notes = bench("report", "--guest-disks").stderr
    assert "names no disk of db" in notes and "that was at /dev/null" in notes


@pytest.mark.parametrize("changes, refusal", [
    ({"host": "elsewhere"}, "disks of the host 'elsewhere'"), ({}, "only raw and qcow2")])
def test_noted_disks_that_are_refused(bench, tmp_path, changes, refusal):
    bench.record(disks=[(f"{tmp_path}/disk.img", "vmdk")], **changes)
    assert refusal in bench("report", "--guest-disks", status=1).stderr
    assert not bench.asked()


@pytest.mark.parametrize("name, backing, features, noted, taken", [
    ("a.img", 0, 0, "", "qcow2"), ("a.img", 512, 0, "", None), ("a.img", 0, 4, "", None),
    ("a.qcow2", 512, 0, "", "qcow2"), ("a.raw", 512, 0, "", "raw"),
    ("a.img", 512, 0, "raw", "raw"), ("a.img", 512, 0, "qcow2", None)])
def test_a_header_alone_leads_to_no_other_file(bench, tmp_path, name, backing, features, noted,
                                               taken):
    (tmp_path / name).write_bytes(struct.pack(">4sIQ56xQ", b"QFI\xfb", 3, backing, features))
    bench.record(disks=[(f"{tmp_path}/{name}", noted)])
    bench("report", f"--guestroot=web={name}", status=0 if taken else 1)
    assert bench.asked() == ([f"{name} {taken} ro", "launch"] if taken else [])


def test_without_libguestfs_the_error_names_the_package(bench, tmp_path):
    (tmp_path / "lib/libguestfs.so.0").write_text("")
    for command in ["report", IMAGE], ["record", "--guest-disks", "-o", "new.data", "true"]:
        assert "install libguestfs0" in bench(*command, status=1).stderr
    assert not (tmp_path / "new.data").exists()
    bench("report")


def test_what_cannot_be_read_twice_is_refused(bench):
    assert "save the pipe" in bench("report", IMAGE, "-i", "-", input="", status=1).stderr
    for option in IMAGE, "--guest-disks":
        assert "guestmount" in bench("top", "--stdio", "-p", os.getpid(), option, status=2).stderr
    for option in "-o-", "--switch-output", "--no-guest-files":
        assert "--guest-disks" in bench("record", "--guest-disks", option, "--", "true",
                                        status=2).stderr
