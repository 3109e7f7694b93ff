"""A program or a vdso without a recorded build id lends its names only if it may be what ran."""

import os
import re
import shutil
import subprocess

import pytest

from support import crafted as c
from support.recording import CLOCK

HOSTNAME, RELEASE = 3, 4
HERE = os.uname()
LONG_AGO = 1_000_000_000


def library(path, name, padding=0):
    """Its one function lies at offset 0x1000, after that much of other code."""
    path.parent.mkdir(parents=True, exist_ok=True)
    source = f".text\n.skip {padding}\n.globl {name}\n.type {name},@function\n{name}: .skip 16\n"
    subprocess.run(["cc", "-shared", "-nostdlib", "-Wl,-z,separate-code,-z,max-page-size=4096",
                    "-xassembler", "-o", path, "-"], input=source + f".size {name},16\n",
                   text=True, check=True)
    return path


def inode_of(path, generation=0):
    status = path.stat()
    return os.major(status.st_dev), os.minor(status.st_dev), status.st_ino, generation


def save(folder, *records, host=HERE.nodename, release=HERE.release):
    features = [c.feature(number, c.header_string(text.encode()))
                for number, text in ((HOSTNAME, host), (RELEASE, release)) if text]
    (folder / "perf.data").write_bytes(c.start() + b"".join([*features, *records]))


def save_sample_in(path, host=HERE.nodename, inode=None, size=0x1000):
    mapping = c.file_mapping(path, size=size, offset=0x1000, inode=inode or inode_of(path))
    save(path.parent, mapping, c.sample(ip=c.CODE + 4), host=host)


def read(kvmprof, *options, **run):
    output = kvmprof("script", "-G", "-F", "ip,sym", *options, **run)
    return {line.split()[-1] for line in output.stdout.splitlines()}, output.stderr


@pytest.fixture
def ran(tmp_path):
    return library(tmp_path / "lib.so", "ran")


def test_the_same_inode_on_the_recording_host_is_the_file(kvmprof, ran):
    save_sample_in(ran)
    assert read(kvmprof) == ({"ran"}, "")


@pytest.mark.parametrize("host, inode", [
    ("renamed", None), ("", None), (HERE.nodename, (0, 0, 0, 0))])
def test_what_nothing_speaks_against_is_unconfirmed(kvmprof, ran, host, inode):
    save_sample_in(ran, host, inode)
    names, notes = read(kvmprof)
    assert names == {"ran"} and f"{ran} are unconfirmed" in notes


@pytest.mark.parametrize("host, why", [
    ("far-away", "another host"), (HERE.nodename, "replaced"), ("", "replaced")])
def test_another_file_at_the_path_gives_no_name_and_the_remedy_works(kvmprof, ran, tmp_path, host,
                                                                     why):
    save_sample_in(ran, host)
    kept = tmp_path / "root" / ran.relative_to("/")
    kept.parent.mkdir(parents=True)
    shutil.copy(ran, kept)
    library(tmp_path / "new.so", "bystander").rename(ran)
    names, notes = read(kvmprof)
    assert names == {"[unknown]"} and why in notes
    names, notes = read(kvmprof, "--symfs", "root")
    assert names == {"ran"} and "unconfirmed" in notes


def test_a_file_that_was_overwritten_since_gives_no_name(kvmprof, ran, tmp_path):
    save_sample_in(ran)
    os.utime(tmp_path / "perf.data", (LONG_AGO, LONG_AGO))
    names, notes = read(kvmprof)
    assert names == {"[unknown]"} and "written after the recording" in notes
    os.utime(ran, (LONG_AGO - 9, LONG_AGO - 9))  # as `cp -p` does
    assert "unconfirmed" in read(kvmprof)[1]


@pytest.mark.parametrize("options", [[], ["--symfs", "/"]])
def test_a_file_with_less_code_than_was_mapped_gives_no_name(kvmprof, ran, options):
    save_sample_in(ran, inode=(0, 0, 0, 0), size=0x5000)
    names, notes = read(kvmprof, *options)
    assert names == {"[unknown]"} and "not the file that ran" in notes


def test_a_bundle_does_not_vouch_for_the_readers_own_files(kvmprof, ran, tmp_path):
    save_sample_in(ran, "far-away", (8, 1, 1, 0))
    kvmprof("archive", "--bundle")
    assert read(kvmprof, "-i", "perf.data.tar.zst")[0] == {"[unknown]"}


def test_the_files_of_perf_inject_have_a_made_up_generation(kvmprof, tmp_path):
    jitted = library(tmp_path / "jitted-100-1.so", "generated")
    save_sample_in(jitted, inode=inode_of(jitted, generation=1))
    assert read(kvmprof) == ({"generated"}, "")


@pytest.mark.parametrize("options", [["-B"], ["-o", "-"], ["-g"]])
def test_the_vdso_has_names_however_perf_recorded(kvmprof, perf, compile_program, tmp_path,
                                                  options):
    program = compile_program("vdso_caller")
    output = [] if "-o" in options else ["-o", "perf.data"]
    stream = perf("record", *CLOCK, "-N", "--no-bpf-event", *options, *output, program,
                  text=False).stdout
    if not output:
        (tmp_path / "perf.data").write_bytes(stream)
    script = kvmprof("script", "-F", "ip,sym,dso")
    assert re.search(r" (__vdso_)?time \(\[vdso\]\)", script.stdout)
    assert "unconfirmed" not in script.stderr


@pytest.mark.parametrize("host, release, kernel_id, has_names", [
    (HERE.nodename, HERE.release, b"", True), ("container", HERE.release, b"", True),
    (HERE.nodename, "0.1", b"", False), (HERE.nodename, HERE.release, b"other build", False)])
def test_the_vdso_is_that_of_the_same_kernel_only(kvmprof, tmp_path, host, release, kernel_id,
                                                  has_names):
    vdso = 0x7f0000000000
    save(tmp_path, c.file_mapping(b"[kernel.kallsyms]_text", c.KERNEL, offset=c.KERNEL,
                                  build_id=kernel_id, pid=-1, mode=1),
         c.file_mapping(b"[vdso]", vdso, 0x2000),
         *(c.sample(ip=vdso + offset) for offset in range(0, 0x2000, 16)),
         host=host, release=release)
    names, notes = read(kvmprof)
    assert any(name.endswith("gettimeofday") for name in names) == has_names
    assert ("unconfirmed" in notes) == (host == "container")
