"""Guests keep their own names when kernels are shared, and when tables leave memory."""

import resource
import struct

import pytest

from support import crafted
from support.exits import KERNEL
from support.recording import limit

TABLE_START = 0xffffffff00000000
TABLE, CODE = 13, 4
SLIDE = 2 << 20
COMMON = {0: "_text", 0x100: "schedule", 0x200: "vfs_read", 0x300: "vfs_write", 0x400: "_etext"}
RENAMED = {**COMMON, 0x200: "vfs_seek"}
MOVED = {0x210 if offset == 0x200 else offset: name for offset, name in COMMON.items()}


def kallsyms(functions, start, filler=b""):
    lines = (b"%x T %s\n" % (start + offset, name.encode()) for offset, name in functions.items())
    return crafted.string(b"".join(lines) + filler)


def write(path, kernels, numbered, filler=b""):
    """Guest vmN has the Nth kernel at a place of its own, and two samples. All kernels have one
    build id. The first release wrote no `numbered` tables."""
    records = [crafted.start()]
    for index, functions in enumerate(kernels):
        pid, start, number = 100 + index, KERNEL + SLIDE * (5 * index % 7), kernels.index(functions)
        records.append(crafted.vm(b"vm%d" % index, pid))
        if numbered and number == index:
            records.append(crafted.extension(
                TABLE, struct.pack("<Q", 1 + number) + kallsyms(functions, TABLE_START, filler), 0))
        symbols = (crafted.string(b"") + struct.pack("<Q", 1 + number) if numbered
                   else kallsyms(functions, start, filler))
        place = struct.pack("<QQB20x", start, start + 0x400, 20)
        records.append(
            crafted.extension(CODE, struct.pack("<i", pid) + crafted.string(b"") + place + symbols))
        records += [crafted.sample(10 + index, start + offset, pid=pid, mode=crafted.GUEST_KERNEL)
                    for offset in (0x208, 0x308)]
    path.write_bytes(b"".join(records))


def names(kvmprof, *arguments, **options):
    return kvmprof("script", "-F", "ip,sym,symoff", *arguments, **options).stdout.split()[1::2]


@pytest.mark.parametrize("numbered", [True, False])
def test_only_equal_kernels_share_their_names(kvmprof, tmp_path, numbered):
    write(tmp_path / "perf.data", [COMMON, COMMON, RENAMED, MOVED, COMMON, RENAMED], numbered)
    firsts = ["vfs_read+0x8", "vfs_read+0x8", "vfs_seek+0x8", "schedule+0x108", "vfs_read+0x8",
              "vfs_seek+0x8"]
    assert names(kvmprof) == [name for first in firsts for name in (first, "vfs_write+0x8")]
    assert names(kvmprof, "--vm", "vm5") == ["vfs_seek+0x8", "vfs_write+0x8"]


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize("scarce", ["nothing", "folder", "file size"])
def test_tables_beyond_memory_keep_their_names(kvmprof, tmp_path, numbered, scarce):
    kernels = [{**COMMON, 0x200: f"own_{index}"} for index in range(6)]
    write(tmp_path / "perf.data", kernels, numbered, filler=(b"1 a " + b"x" * 300 + b"\n") * 10_000)
    folder = tmp_path / "temporary"
    if scarce != "folder":
        folder.mkdir()
    options = {"preexec_fn": limit(resource.RLIMIT_FSIZE, 4 << 20)} if scarce == "file size" else {}
    assert names(kvmprof, env={"TMPDIR": str(folder)}, **options)[::2] == [
        f"own_{index}+0x8" for index in range(6)]
    assert not list(folder.glob("*"))
