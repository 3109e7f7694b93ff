"""Makes up recordings with branches and memory accesses, over the code of a real program."""

import re
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

from . import crafted
from .crafted import PID, USER

ADDR, CALLCHAIN, BRANCH_STACK, REGS_USER = 1 << 3, 1 << 5, 1 << 11, 1 << 12
DATA_SRC, TRANSACTION, REGS_INTR, PHYS_ADDR = 1 << 15, 1 << 17, 1 << 18, 1 << 19
PAGE_SIZES, WEIGHT_STRUCT = 3 << 22, 1 << 24
ANY, ANY_CALL, CALL_STACK, HW_INDEX = 1 << 3, 1 << 4, 1 << 11, 1 << 17
COND, CALL, RET = 1, 4, 6
KERNEL_CONTEXT, USER_CONTEXT = 2**64 - 128, 2**64 - 512
BASE = 0x555500000000
REGISTERS = 1 << 0 | 1 << 7 | 1 << 8 | 1 << 17  # AX, SP, IP, R9
_PLAIN = 0x10187  # IDENTIFIER, IP, TID, TIME, CPU, PERIOD


class Instruction(NamedTuple):
    address: int
    size: int
    text: str


class Program:
    """A position-independent program as objdump and nm see it, loaded at BASE."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.functions: dict[str, list[Instruction]] = {}
        for line in self._run("objdump", "-d", "--insn-width=16").splitlines():
            if heading := re.fullmatch(r"\w+ <(.*)>:", line):
                code = self.functions[heading[1]] = []
            elif found := re.fullmatch(r" *(\w+):\t(.*)\t(.*)", line):
                code.append(Instruction(BASE + int(found[1], 16), len(found[2].split()), found[3]))
        self.symbols = {name: BASE + int(value, 16) for value, _, name in
                        map(str.split, self._run("nm", "--defined-only").splitlines())}

    def _run(self, *command: str) -> str:
        return subprocess.run([*command, self.path], capture_output=True, text=True,
                              check=True).stdout

    def find(self, function: str, pattern: str) -> Instruction:
        return next(each for each in self.functions[function] if re.search(pattern, each.text))

    def call(self, caller: str, callee: str, **flags: int) -> tuple[int, int, int]:
        return branch(self.find(caller, f"call.*<{callee}>").address, self.symbols[callee],
                      kind=CALL, **flags)

    def after_call(self, caller: str, callee: str) -> int:
        call = self.find(caller, f"call.*<{callee}>")
        return call.address + call.size

    def back(self, callee: str, caller: str, **flags: int) -> tuple[int, int, int]:
        return branch(self.find(callee, "^ret").address, self.after_call(caller, callee), kind=RET,
                      **flags)

    def jump(self, function: str, pattern: str, **flags: int) -> tuple[int, int, int]:
        jump = self.find(function, pattern)
        return branch(jump.address, BASE + int(jump.text.split()[1], 16), **flags)

    def mappings(self) -> bytes:
        segments = re.findall(r"LOAD +(\w+) (\w+) \w+ \w+ (\w+)", self._run("readelf", "-lW"))
        return b"".join(
            crafted.mapping(bytes(self.path), BASE + (address & ~0xfff), (address & 0xfff) + size,
                            offset=offset & ~0xfff)
            for offset, address, size in ((int(word, 16) for word in row) for row in segments))


def branch(source: int, target: int, cycles: int = 0, missed: int = 0, kind: int = 0,
           in_tx: int = 0, aborted: int = 0) -> tuple[int, int, int]:
    outcome = (1 if missed else 2) | in_tx << 2 | aborted << 3
    return source, target, outcome | cycles << 4 | kind << 20


class Recording:
    """A file with one event, whose samples have `fields`. perf reads a pipe in other ways.

    It is from an x86-64 with two CPUs in sockets of their own, and four registers for branches.
    """

    def __init__(self, fields: int, branch_filter: int = ANY, kind: int = 0) -> None:
        self.fields = fields
        self.branch_filter = branch_filter if fields & BRANCH_STACK else 0
        self._attr = struct.pack(
            "<IIQQQQQ24xQQ8xQ24x", kind, 128, 0, 1, _PLAIN | fields, 0, 1 << 18, self.branch_filter,
            REGISTERS if fields & REGS_USER else 0, REGISTERS if fields & REGS_INTR else 0)
        self.data = b""
        self._time = 1000

    def add(self, *records: bytes) -> "Recording":
        self.data += b"".join(records)
        return self

    def sample(self, ip: int, branches=(), chain=(), mode=USER, pid=PID, cpu=0, address=0,
               source=0, weights=(0, 0, 0), register=0, transaction=0, times=1) -> "Recording":
        """`branches` go from the latest back, and the latest is in that `register` of the CPU."""
        registers = [2, 1, 0x7ffc0, ip, 9]
        index = [register] if self.branch_filter & HW_INDEX else []
        for _ in range(times):
            self._time += 1000
            parts = [
                (_PLAIN, [1, ip, pid << 32 | pid, self._time]), (ADDR, [address]),
                (_PLAIN, [cpu, 100]), (CALLCHAIN, [len(chain), *chain]),
                (BRANCH_STACK, [len(branches), *index, *sum(branches, ())]), (REGS_USER, registers),
                (WEIGHT_STRUCT, [weights[0] | weights[1] << 32 | weights[2] << 48]),
                (DATA_SRC, [source]), (TRANSACTION, [transaction]), (REGS_INTR, registers),
                (PHYS_ADDR, [address & 0xffffff]), (PAGE_SIZES, [2 << 20, 4096])]
            words = [word for bit, part in parts if bit & (self.fields | _PLAIN) for word in part]
            self.add(crafted.record(9, struct.pack(f"<{len(words)}Q", *words), mode))
        return self

    def save(self, path: Path) -> None:
        text = crafted.header_string
        siblings = struct.pack("<I", 2) + text(b"0") + text(b"1")
        features = {6: text(b"x86_64"), 7: struct.pack("<II", 2, 2),
                    13: siblings * 2 + struct.pack("<4I", 0, 0, 0, 1),
                    **({15: b""} if self.fields & BRANCH_STACK else {}),
                    28: struct.pack("<I", 1) + text(b"branches") + text(b"4")}
        ids, attrs, data = 104, 112, 256
        place, table = data + len(self.data) + 16 * len(features), b""
        for section in features.values():
            table += struct.pack("<QQ", place, len(section))
            place += len(section)
        header = struct.pack("<8s6Q16xQ24x", b"PERFILE2", ids, data - attrs, attrs, data - attrs,
                             data, len(self.data), sum(1 << bit for bit in features))
        path.write_bytes(header + struct.pack("<Q", 1) + self._attr + struct.pack("<QQ", ids, 8)
                         + self.data + table + b"".join(features.values()))
