"""Plays a CPU with Intel PT for `record`, with the help of programs/intel_pt_stand_in.c."""

import mmap
import struct
from pathlib import Path

from .recording import wait_until

PAGE = 4096
DATA_HEAD, AUX_HEAD, AUX_TAIL, AUX_OFFSET, AUX_SIZE = 1024, 1056, 1064, 1072, 1080
# As on a Skylake.
SYSFS = {
    "type": "99", "nr_addr_filters": "2", "max_nonturbo_ratio": "24",
    "caps/mtc": "1", "caps/mtc_periods": "249", "caps/psb_cyc": "1", "caps/psb_periods": "3f",
    "caps/cycle_thresholds": "3fff", "caps/ptwrite": "0",
    **{f"format/{term}": f"config:{bits}" for term, bits in dict(
        pt=0, cyc=1, mtc=9, tsc=10, noretcomp=11, ptw=12, branch=13, mtc_period="14-17",
        cyc_thresh="19-22", psb_period="24-27").items()}}


def write_sysfs(folder: Path) -> None:
    for name, text in SYSFS.items():
        path = folder / "intel_pt" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")


def visit(address: int, time: int) -> bytes:
    """The packets for a function without branches, traced from its start until it returns."""
    psb, mode_64, psb_end, disabled = b"\x02\x82" * 8, b"\x99\x01", b"\x02\x23", b"\x01"
    tsc = b"\x19" + ((time - 1000) * 2).to_bytes(7, "little")
    return psb + tsc + mode_64 + psb_end + b"\x71" + address.to_bytes(6, "little") + disabled


class PlayedBuffer:
    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            self._memory = mmap.mmap(file.fileno(), 0)
        self._words = memoryview(self._memory).cast("Q")
        self._written = 0

    def __getitem__(self, offset: int) -> int:
        return self._words[offset // 8]

    def record(self, kind: int, body: bytes, misc: int = 0) -> None:
        whole = struct.pack("<IHH", kind, misc, 8 + len(body)) + body
        start = PAGE + self[DATA_HEAD]
        self._memory[start:start + len(whole)] = whole
        self._words[DATA_HEAD // 8] += len(whole)

    def _put(self, trace: bytes) -> None:
        start, size = self[AUX_OFFSET], self[AUX_SIZE]
        for at, byte in enumerate(trace, self._written):
            self._memory[start + at % size] = byte
        self._written += len(trace)

    def trace(self, trace: bytes) -> None:
        """Returns when the recorder has taken it."""
        self._put(trace)
        self._words[AUX_HEAD // 8] = self._written
        wait_until(lambda: self[AUX_TAIL] == self._written)

    def overwrite(self, trace: bytes) -> None:
        self._put(trace)
        self._words[AUX_HEAD // 8] = self._written % self[AUX_SIZE]
