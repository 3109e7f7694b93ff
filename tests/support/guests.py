"""The recordings in data/guests, read without kvmprof, and kernel files that fit them."""

import lzma
import shutil
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

KALLSYMS = {113: "one/kallsyms", 112: "two/guestmount/112/proc/kallsyms",
            114: "two/guestmount/114/proc/kallsyms"}
BUILD_IDS = {112: "36764b3b6f1b082a3775a0c430636731ce857dbf",
             114: "35d36a7bea0d1ea4fa856c440e93c3c7c965432f"}
MMAP, SAMPLE, FINISHED_ROUND = 1, 9, 68
GUEST_KERNEL, GUEST_USER = 4, 5
NO_HOST = ("--kallsyms", "/dev/null")
LINK_ADDRESS = 0xffffffff81000000


class Module(NamedTuple):
    path: Path
    build_id: str


def unpack_guests(data, folder):
    shutil.copytree(data / "guests", folder, dirs_exist_ok=True)
    for name in ("one", "two"):
        packed = (folder / name / "perf.data.xz").read_bytes()
        (folder / f"{name}.data").write_bytes(lzma.decompress(packed))
    return folder


def records(contents):
    """(type, mode, bytes) for each record of a perf.data."""
    position, size = struct.unpack_from("<QQ", contents, 40)
    end = position + size
    while position < end:
        kind, misc, length = struct.unpack_from("<IHH", contents, position)
        yield kind, misc & 7, contents[position:position + length]
        position += length


def kernel_addresses(here, pid):
    contents = (here / ("one.data" if pid == 113 else "two.data")).read_bytes()
    samples = (struct.unpack_from("<QI", record, 8) for kind, mode, record in records(contents)
               if kind == SAMPLE and mode in (GUEST_KERNEL, GUEST_USER))
    return [ip for ip, vmm in samples if vmm == pid and ip >> 63]


def symbols_of(path):
    """Of several names for one address perf shows the last."""
    lines = map(str.split, path.read_text().splitlines())
    return {int(words[0], 16): words[2] for words in lines}


def link_vmlinux(here, pid, path, code=None):
    """An ELF file with the guest's functions and build id, at the link address of a kernel.

    `code` is an instruction of two bytes that fills its text.
    """
    lines = [line.split() for line in (here / KALLSYMS[pid]).read_text().splitlines()]
    address = {words[2]: int(words[0], 16) for words in lines}
    source = "".join(
        f'.org {start - address["_text"]}\n.globl "{name}"\n"{name}":\n'
        for name, start in sorted(address.items(), key=lambda symbol: symbol[1])
        if address["_text"] <= start <= address["_etext"])
    section = ".code" if code is None else ".text"
    (here / "vmlinux.s").write_text(
        f'.section {section},"ax",@{"nobits" if code is None else "progbits"}\n{source}')
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-nostdlib", "-static", "-o", path, here / "vmlinux.s",
                    f"-Wl,-e,0,--section-start={section}={LINK_ADDRESS:#x}",
                    f"-Wl,--build-id=0x{BUILD_IDS[112 if pid == 113 else pid]}"], check=True)
    if code is not None:
        size = address["_etext"] - address["_text"]
        (here / "code").write_bytes(struct.pack("<H", code) * (size // 2) + bytes(size % 2))
        subprocess.run(["objcopy", f"--update-section=.text={here / 'code'}", path], check=True)


def move_sample_into_module(here):
    """Moves one sample to offset 0x48 of 9p. Tells where its .ko belongs under here/root."""
    base, build_id = 0xffffffffc0315000, bytes(range(1, 21))
    contents = bytearray((here / "two.data").read_bytes())
    sample = next(record for kind, mode, record in records(bytes(contents))
                  if (kind, mode) == (SAMPLE, GUEST_KERNEL)
                  and struct.unpack_from("<I", record, 16) == (114,))
    struct.pack_into("<Q", contents, contents.index(sample) + 8, base + 0x48)
    # The entry of a program that the host ran becomes that of the guest's module.
    name = contents.rindex(b"/usr/bin/sleep\0", 0, contents.rindex(b"[guest.kernel.kallsyms.112]"))
    struct.pack_into("<H", contents, name - 32, GUEST_KERNEL | 1 << 15)
    struct.pack_into("<i20s", contents, name - 28, 114, build_id)
    struct.pack_into("16s", contents, name, b"[9p]")
    (here / "two.data").write_bytes(contents)

    module = here / f"root/usr/lib/debug/.build-id/01/{build_id.hex()[2:]}.debug"
    module.parent.mkdir(parents=True)
    return Module(module, build_id.hex())
