"""A VMM's pid passes from one VM to another, and nothing else does."""

import re
import struct

import pytest

from support import crafted
from support.exits import HLT, IO, KERNEL, VMM, ExitRecording

PID = 200


def kallsyms(function):
    return (f"{KERNEL:x} T _text\n{KERNEL:x} T _stext\n{KERNEL + 0x100:x} T {function}\n"
            f"{KERNEL + 0x100000:x} T _etext\n")


def samples(count):
    return crafted.sample(ip=KERNEL + 0x180, pid=PID, mode=crafted.GUEST_KERNEL) * count


def symbols_in_recording(function):
    return crafted.extension(3, struct.pack("<i", PID) + crafted.string(b"given") + b"\0"
                             + crafted.string(kallsyms(function).encode()) + crafted.string(b""))


@pytest.fixture
def two_lives(tmp_path):
    """web1 has three samples, and then db1 has two."""
    def write(of_web1=b"", of_db1=b""):
        for name in ("web", "db"):
            (tmp_path / name).write_text(kallsyms(f"{name}_idle"))
        (tmp_path / "perf.data").write_bytes(
            crafted.start() + crafted.vm(b"web1", PID) + of_web1 + samples(2)
            + crafted.vm(b"web1", PID) + samples(1) + crafted.exit_of(PID)
            + crafted.vm(b"db1", PID) + of_db1 + samples(2))
    return write


def script(kvmprof, *options):
    lines = kvmprof("script", "-G", "-F", "vm,ip,sym", *options).stdout.splitlines()
    return [(line.split()[0], line.split()[2]) for line in lines]


def named(web1, db1):
    return [("web1", web1)] * 3 + [("db1", db1)] * 2


def test_each_vm_has_its_own_row(kvmprof, two_lives):
    two_lives()
    text = kvmprof("report", "--stdio", "-n", "--no-children", "-g", "none", "-s", "vm").stdout
    assert re.findall(r"(?m)^ +[\d.]+% +(\d+) +(\w+)", text) == [("3", "web1"), ("2", "db1")]


@pytest.mark.parametrize("files, web1, db1", [
    (["web1=web"], "web_idle", "[unknown]"),
    (["db1=db"], "[unknown]", "db_idle"),
    (["web1=web", "db1=db"], "web_idle", "db_idle"),
    ([f"{PID}=web"], "web_idle", "[unknown]")])
def test_a_bound_file_names_one_vm(kvmprof, two_lives, files, web1, db1):
    two_lives()
    assert script(kvmprof, *(f"--guestkallsyms={file}" for file in files)) == named(web1, db1)


def test_symbols_in_the_recording_name_one_vm(kvmprof, two_lives):
    two_lives(of_web1=symbols_in_recording("web_idle"))
    assert script(kvmprof) == named("web_idle", "[unknown]")
    two_lives(of_web1=symbols_in_recording("web_idle"), of_db1=symbols_in_recording("db_idle"))
    assert script(kvmprof) == named("web_idle", "db_idle")
    two_lives(of_web1=crafted.guest_kernel(PID, crafted.string(kallsyms("web_idle").encode())))
    assert script(kvmprof) == named("web_idle", "[unknown]")


def test_vms_without_names_are_told_apart_by_the_exit(kvmprof, tmp_path):
    kernel = crafted.guest_kernel(PID, crafted.string(kallsyms("first_idle").encode()))
    (tmp_path / "perf.data").write_bytes(
        crafted.start() + kernel + samples(1) + crafted.exit_of(PID) + samples(1))
    assert script(kvmprof) == [("200", "first_idle"), ("200", "[unknown]")]


def test_exits_stay_with_their_vm(kvmprof, tmp_path):
    recording = ExitRecording()
    for start, name, reason in ((0, b"web1", IO), (100, b"db1", HLT)):
        recording.records.append(crafted.vm(name, VMM, time=10**9 + start * 1000))
        recording.entry(start + 1)
        recording.exit(start + 2, reason)
        recording.entry(start + 3)
        recording.exit(start + 4, reason)  # which the other VM's entry must not end
    recording.write(tmp_path / "perf.data")
    text = kvmprof("exits", "report", "-i", "perf.data", "--sort", "vm,reason").stdout
    rows = [line.split() for line in text.splitlines() if re.search("IO_INSTRUCTION|HLT", line)]
    assert len(rows) == 2
    for expected in ({"web1", "IO_INSTRUCTION", "1"}, {"db1", "HLT", "1"}):
        assert any(expected <= set(row) for row in rows)
