"""Recordings of guests, put together as docs/file-format.md says from perf's of real programs."""

import mmap
import struct
from pathlib import Path
from typing import NamedTuple

from .guests import GUEST_USER, SAMPLE, records
from .recording import build_id

MMAP2, EXTENSION = 10, 65
HOSTNAME = 3
FEATURE, VM, CODE, TASK, MAP, SPACE_END, EXCERPT = 0, 1, 4, 7, 8, 9, 14
HEADER_SIZE, DATA_SECTION, PROTECTION = 104, 40, 64


class Map(NamedTuple):
    start: int
    end: int
    offset: int
    path: str
    size: int
    build_id: str
    file: int = 0  # the number of its excerpt


class Run:
    """One program's maps and samples, from perf's file of a single event."""

    def __init__(self, path):
        contents = path.read_bytes()
        self.header = contents[:struct.unpack_from("<Q", contents, DATA_SECTION)[0]]
        self.samples = [record for kind, _, record in records(contents) if kind == SAMPLE]
        self.maps = [_map(record) for kind, _, record in records(contents)
                     if kind == MMAP2 and record[PROTECTION] & mmap.PROT_EXEC]

    def maps_with(self, program, **changes):
        return [each._replace(**changes) if each.path == str(program) else each
                for each in self.maps]


def _map(record):
    start, size, offset = struct.unpack_from("<QQQ", record, 16)
    path = record[72:].split(b"\0")[0].decode()
    file = (Path(path).stat().st_size, build_id(path)) if Path(path).is_file() else (0, "")
    return Map(start, start + size, offset, path, *file)


def _string(text):
    stored = text.encode(errors="surrogateescape")
    return struct.pack("<II", 0, len(stored)) + stored


def _structure(fields):
    return struct.pack("<I", len(fields)) + fields


class GuestRecording:
    """Each guest is known by the pid of its VMM, and has one vCPU, whose tid is the next."""

    def __init__(self, run, **vms):
        self._header = run.header
        self._data = bytearray()
        self._time = 10**9
        for name, pid in vms.items():
            vcpus = struct.pack("<I", 1) + _structure(struct.pack("<ii", 0, pid + 1))
            names = _string(name) + _string(f"uuid-{pid}")
            self._extend(VM, struct.pack("<i", pid) + names + vcpus)

    def hostname(self, name):
        """As a header feature, which stands at the start of the data."""
        rest, self._data = self._data, bytearray()
        section = struct.pack("<I", len(name) + 1) + name.encode() + b"\0"
        self._append(FEATURE, 0, struct.pack("<BII", HOSTNAME, 0, len(section)) + section)
        self._data += rest

    def disks(self, vm, disks):
        self._extend(VM, struct.pack("<i", vm) + 2 * _string("") + struct.pack("<II", 0, len(disks))
                     + b"".join(_structure(_string(path) + _string(form)) for path, form in disks))

    def map(self, vm, space, maps, outer_path=""):
        for each in maps:
            digits = bytes.fromhex(each.build_id)
            self._extend(MAP, struct.pack("<iQQQQ", vm, space, *each[:3]) + _string(each.path)
                         + struct.pack("<QB", each.size, len(digits)) + digits
                         + (struct.pack("<Q", each.file) + _string(outer_path)
                            if each.file or outer_path else b""))

    def excerpt(self, vm, file, image):
        self._append(EXCERPT, 0, _structure(struct.pack("<iQII", vm, file, 0, len(image)) + image))

    def kernel(self, vm, start, end, kallsyms, build_id):
        digits = bytes.fromhex(build_id)
        self._extend(CODE, struct.pack("<i", vm) + _string("")
                     + struct.pack("<QQB", start, end, len(digits)) + digits + _string(kallsyms))

    def end(self, vm, space):
        self._extend(SPACE_END, struct.pack("<iQ", vm, space))

    def task(self, vm, space, comm, pid, tid, cgroup=None):
        self._extend(TASK, struct.pack("<iiii", vm, vm + 1, pid, tid) + _string(comm)
                     + struct.pack("<Q", space) + (_string(cgroup) if cgroup else b""))

    def tick(self):
        self._time += 1000

    def sample(self, vm, record):
        sample = bytearray(record)
        struct.pack_into("<H", sample, 4, GUEST_USER)
        struct.pack_into("<iiQ", sample, 16, vm, vm + 1, self._time)
        self._data += sample
        self.tick()

    def run(self, vm, space, samples, comm="app", pid=70, tid=71, cgroup=None):
        for record in samples:
            self.task(vm, space, comm, pid, tid, cgroup)
            self.sample(vm, record)

    def save(self, path):
        header = bytearray(self._header)
        struct.pack_into("<Q", header, DATA_SECTION + 8, len(self._data))
        header[HEADER_SIZE - 32:HEADER_SIZE] = bytes(32)  # no features
        path.write_bytes(header + self._data)

    def _extend(self, kind, fields):
        self._append(kind, self._time, _structure(fields))

    def _append(self, kind, time, payload):
        body = b"KVMPROF!" + struct.pack("<HH4xQ", 1, kind, time) + payload
        body += bytes(-len(body) % 8)
        self._data += struct.pack("<IHH", EXTENSION, 0, 8 + len(body)) + body
