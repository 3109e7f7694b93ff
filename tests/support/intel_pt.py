"""Intel PT recordings of known paths. libipt's encoder writes the packets, and objdump tells what
each instruction is."""

import ctypes
import re
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

from .crafted import CODE, PID, header_string, record

KERNEL_TEXT = 0xffffffff81000000
START = 1_000_000_000  # a TSC, which counts nanoseconds here
TSC_PER_CRYSTAL, MTC_SHIFT = 50, 3
_PMU = 8
_PSB, _PSBEND, _FUP, _TIP, _ENABLE, _DISABLE, _TNT = range(3, 10)
_MODE, _PIP, _VMCS, _CBR, _TSC, _TMA, _MTC, _CYC = range(11, 19)
_OVF, _PTW = 20, 26


class Instruction(NamedTuple):
    function: str
    code: bytes
    mnemonic: str
    is_indirect: bool


def disassemble(*programs: Path) -> dict[int, Instruction]:
    listing = subprocess.run(["objdump", "-dw", *programs], check=True, capture_output=True,
                             text=True).stdout
    code = {}
    for line in listing.splitlines():
        if label := re.fullmatch(r"\w+ <(.*)>:", line):
            function = label[1]
        elif parts := re.match(r" *(\w+):\t(.*?)\t(\w+) *(\*?)", line):
            code[int(parts[1], 16)] = Instruction(function, bytes.fromhex(parts[2]), parts[3],
                                                  bool(parts[4]))
    return code


def addresses_in(code: dict[int, Instruction], function: str) -> list[int]:
    return [address for address, instruction in code.items() if instruction.function == function]


class Cpu:
    """Writes what a CPU would, by the rules of Intel's manual."""

    def __init__(self, code: dict[int, Instruction], compresses_returns: bool = True,
                 defers_targets: bool = False) -> None:
        self.code = code
        self._compresses, self._defers = compresses_returns, defers_targets
        self._libipt = ctypes.CDLL("libipt.so.2")
        self._libipt.pt_alloc_encoder.restype = ctypes.c_void_p
        self._buffer = ctypes.create_string_buffer(1 << 18)
        begin = ctypes.addressof(self._buffer)
        self._encoder = ctypes.c_void_p(self._libipt.pt_alloc_encoder(
            struct.pack("<QQQ", 24, begin, begin + len(self._buffer))))
        self._size = self._last_address = 0
        self._decisions: list[bool] = []
        self._deferred: list[int] = []
        self._returns: list[int] = []

    def bytes(self) -> bytes:
        self._flush()
        return self._buffer.raw[:self._size]

    def sync(self, tsc: int | None, address: int | None = None, in_guest: bool = False) -> None:
        self._packet(_PSB)
        self._last_address, self._returns = 0, []
        if tsc is not None:
            self.time(tsc)
        self._packet(_CBR, "B", 10)
        self._packet(_MODE, "II", 0, 1)
        if in_guest:
            self.cross(in_guest)
        if address:
            self._address(_FUP, address)
        self._packet(_PSBEND)

    def time(self, tsc: int) -> None:
        self._packet(_TSC, "Q", tsc)
        self._packet(_TMA, "HH", tsc // TSC_PER_CRYSTAL & 0xffff, tsc % TSC_PER_CRYSTAL)

    def tick(self, tsc: int) -> None:
        self._packet(_MTC, "B", tsc // TSC_PER_CRYSTAL >> MTC_SHIFT & 0xff)

    def cycles(self, count: int) -> None:
        self._packet(_CYC, "Q", count)

    def enable(self, address: int) -> None:
        self._address(_ENABLE, address)

    def disable(self, before: int | None = None) -> None:
        """At the next far branch, or by an interrupt before that address."""
        if before:
            self._address(_FUP, before)
        self._packet(_DISABLE, "I4xQ", 0, 0)

    def cross(self, in_guest: bool) -> None:
        if in_guest:
            self._packet(_VMCS, "Q", 0x7000)
        self._packet(_PIP, "QI", 0x5000 if in_guest else 0x3000, in_guest)

    def interrupt(self, before: int, target: int, leaves_guest: bool = False) -> None:
        self._address(_FUP, before)
        if leaves_guest:
            self.cross(False)
        self._address(_TIP, target)

    def overflow(self, resumes_at: int) -> None:
        self._packet(_OVF)
        self._last_address, self._returns = 0, []
        self._address(_FUP, resumes_at)

    def transaction(self, address: int, is_inside: bool, aborts_to: int | None = None) -> None:
        self._packet(_MODE, "II", 0x20, is_inside | bool(aborts_to) << 1)
        self._address(_FUP, address)
        if aborts_to:
            self._address(_TIP, aborts_to)

    def write(self, address: int, value: int) -> None:
        self._packet(_PTW, "QBB", value, 1, 1)
        self._address(_FUP, address)

    def run(self, path: list[int]) -> None:
        """All but the last address, which is where that leads. The kernel of a system call that
        comes straight back is not traced."""
        for address, following in zip(path, path[1:]):
            _, code, mnemonic, is_indirect = self.code[address]
            after = address + len(code)
            if mnemonic == "call":
                self._returns.append(after)
            expected = self._returns.pop() if mnemonic == "ret" and self._returns else None
            if mnemonic == "syscall" and following == after:
                self.disable()
                self.enable(after)
            elif expected == following and self._compresses:
                self._decide(True)
            elif is_indirect and self._defers and self._decisions:
                self._deferred.append(following)
            elif is_indirect or mnemonic in ("ret", "syscall", "sysretq", "iretq", "vmresume"):
                self._address(_TIP, following)
            elif mnemonic.startswith("j") and mnemonic != "jmp":
                self._decide(following != after)

    def _decide(self, taken: bool) -> None:
        self._decisions.append(taken)
        if len(self._decisions) == 6:
            self._flush()

    def _flush(self) -> None:
        decisions, deferred = self._decisions, self._deferred
        self._decisions, self._deferred = [], []
        if decisions:
            self._packet(_TNT, "B7xQ", len(decisions), int("".join("01"[d] for d in decisions), 2))
        for target in deferred:
            self._address(_TIP, target)

    def _address(self, kind: int, address: int) -> None:
        self._flush()
        words = next((n for n in (1, 2) if address ^ self._last_address < 1 << 16 * n), 3)
        self._packet(kind, "I4xQ", words, address % (1 << 16 * words))
        self._last_address = address

    def _packet(self, kind: int, layout: str = "", *fields: int) -> None:
        self._flush()
        size = self._libipt.pt_enc_next(
            self._encoder, struct.pack(f"<I4x{layout}", kind, *fields).ljust(24, b"\0"))
        assert size > 0
        self._size += size


class Recording:
    """A file as `perf record -e intel_pt//` leaves it."""

    def __init__(self, per_cpu: bool = False, kernel: bool = False, has_time: bool = True,
                 snapshots: bool = False, compresses_returns: bool = True) -> None:
        self._config = 0x202 | MTC_SHIFT << 14 | has_time << 10 | (not compresses_returns) << 11
        self._flags = 1 << 18 | 1 << 26 | (0 if kernel else 3 << 5)
        self._per_cpu = per_cpu
        self._offsets: dict[int, int] = {}
        self.data = record(70, struct.pack(
            "<Q18Q", 1, _PMU, 0, 1, 0, 1, 1 << 10, 1 << 11, 3 * per_cpu, snapshots, per_cpu, 1 << 9,
            15 << 14, TSC_PER_CRYSTAL, 1, 2, 10, 0, 0))

    def process(self, program: Path, name: bytes = b"traced", pid: int = PID,
                time: int = START - 1000) -> None:
        self._sideband(3, struct.pack("<ii", pid, pid) + name + b"\0", time, pid)
        self._sideband(1, struct.pack("<iiQQQ", pid, pid, CODE, 0x2000, 0) + bytes(program) + b"\0",
                       time, pid, misc=2)

    def kernel(self) -> None:
        self._sideband(1, struct.pack("<iiQQQ", -1, 0, KERNEL_TEXT, 0x1000, KERNEL_TEXT)
                       + b"[kernel.kallsyms]_text\0", 0, misc=1)

    def start(self, time: int, pid: int, cpu: int) -> None:
        self._sideband(12, struct.pack("<ii", pid, pid), time, pid, cpu)

    def switch(self, time: int, old: int, new: int, cpu: int) -> None:
        self._sideband(15, struct.pack("<ii", new, new), time, old, cpu, misc=1 << 13)
        self._sideband(15, struct.pack("<ii", old, old), time + 1, new, cpu)

    def buffer_is_full(self, time: int) -> None:
        self._sideband(11, struct.pack("<QQQ", 0, self._offsets[0], 1), time)

    def trace(self, data: bytes, cpu: int = 0, after_losing: int = 0) -> None:
        offset = self._offsets.get(cpu, 0) + after_losing
        self._offsets[cpu] = offset + len(data)
        data += bytes(-len(data) % 8)
        owner = (-1, cpu) if self._per_cpu else (PID, -1)
        self.data += record(71, struct.pack("<QQQIii4x", len(data), offset, 2 * START, cpu, *owner))
        self.data += data

    def save(self, path: Path) -> Path:
        sample_type = 0x10087  # IDENTIFIER, IP, TID, TIME, CPU
        attr = struct.pack("<IIQQQQQ80x", _PMU, 128, self._config, 1, sample_type, 0, self._flags)
        ids = struct.pack("<Q", 1)
        names = struct.pack("<II", 1, 128) + attr + struct.pack("<I", 1)
        names += header_string(b"intel_pt//") + ids
        data_at = 104 + len(ids) + len(attr) + 16
        header = struct.pack("<8s9Q24x", b"PERFILE2", 104, 144, 112, 144, data_at, len(self.data),
                             0, 0, 1 << 12 | 1 << 18)
        names_at = data_at + len(self.data) + 32
        # The second feature is an index of the traces, and empty.
        features = struct.pack("<4Q", names_at, len(names), names_at + len(names), 8)
        path.write_bytes(header + ids + attr + struct.pack("<QQ", 104, len(ids)) + self.data
                         + features + names + bytes(8))
        return path

    def _sideband(self, kind: int, body: bytes, time: int, pid: int = PID, cpu: int = 0,
                  misc: int = 0) -> None:
        body += bytes(-len(body) % 8)
        self.data += record(kind, body + struct.pack("<iiQQQ", pid, pid, time, cpu, 1), misc)
