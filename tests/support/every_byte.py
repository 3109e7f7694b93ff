"""Asks kvmprof about each byte of a program's code, with no need to run it."""

import re
import struct
import subprocess

from . import crafted
from .recording import build_id


def run(*command, **options):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def symbols_of(program):
    """The address and the size of each function and label, as nm has them."""
    rows = [line.split() for line in run("nm", "-S", "--defined-only", program).splitlines()]
    return {row[-1]: (int(row[0], 16), int(row[1], 16) if len(row) == 4 else 0)
            for row in rows if row[-2] in "Tt"}


def change_header(program, **fields):
    """Overwrites what the header of a 64-bit file says of its section headers."""
    places = {"shoff": (40, "<Q"), "shnum": (60, "<H"), "shstrndx": (62, "<H")}
    image = bytearray(program.read_bytes())
    for field, value in fields.items():
        struct.pack_into(places[field][1], image, places[field][0], value)
    program.write_bytes(image)


def drop_section_headers(program):
    change_header(program, shoff=0, shnum=0, shstrndx=0)


class EveryByte:
    """A recording with one sample at every byte of a section, as the file now is."""

    def __init__(self, kvmprof, program, section=".text"):
        header = re.search(rf" {re.escape(section)} +PROGBITS +(\w+) (\w+) (\w+)",
                           run("readelf", "-SW", program))
        address, offset, size = (int(field, 16) for field in header.groups())
        self.addresses = range(address, address + size)
        self.notes = ""
        self._kvmprof = kvmprof
        self._path = kvmprof.folder / "every-byte.data"
        self._path.write_bytes(b"".join([
            crafted.start(), crafted.comm(b"program"),
            crafted.mapping_of_build(bytes(program), build_id(program), offset + size),
            *(crafted.sample(time=2, ip=ip, stack=(ip,)) for ip in
              range(crafted.CODE + offset, crafted.CODE + offset + size))]))

    def _lines(self, *options):
        output = self._kvmprof("script", "-i", self._path, *options)
        self.notes = re.sub(r".* of the samples have no name.*\n", "", output.stderr)  # padding
        blocks = re.sub(r"(?m)^\t *[0-9a-f]+ ", "", output.stdout).strip().split("\n\n")
        assert len(blocks) == len(self.addresses)
        return {address: [line.strip() for line in block.strip().splitlines()]
                for address, block in zip(self.addresses, blocks)}

    def names(self, *options):
        """By address, for those that have one."""
        return {address: name for address, (name,) in
                self._lines("-F", "ip,sym", "--no-inline", *options).items() if name != "[unknown]"}

    def frames(self, *options):
        """By address: each function, innermost first, and after it its source line."""
        return self._lines("-F", "ip,sym,srcline", "--inline", *options)
