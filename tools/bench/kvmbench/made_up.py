"""Makes up large recordings."""

import itertools
import random
import struct
import sys
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from pathlib import Path

from .harness import PROJECT

sys.path.insert(0, str(PROJECT / "tests"))

from support import crafted, exits  # type: ignore[import]  # noqa: E402
from support.stack_recording import StackRecording  # type: ignore[import]  # noqa: E402

FUNCTIONS = 20_000
DEPTHS = range(8, 25)
TEXT = 0xffffffff81000000
TABLE_START = 0xffffffff00000000
MEBIBYTE = 1 << 20
KERNEL, GUEST_KERNEL = 1, 4
CONTEXTS = {KERNEL: -128, GUEST_KERNEL: -2176}
SAMPLE_TYPE = 0x101a7  # IDENTIFIER, IP, TID, TIME, CPU, PERIOD, CALLCHAIN
TIME_IN_SAMPLE = 32
CODE_KIND, TABLE_KIND = 4, 13


def random_walks(chance: random.Random, callee_shares: Sequence[int]) -> Iterator[list[str]]:
    """Stacks of one call graph, outermost first, without end."""
    names = [f"function_{chance.getrandbits(32):x}" for _ in range(FUNCTIONS)]
    callees = {name: chance.sample(names, len(callee_shares)) for name in names}
    turns = [turn for turn, share in enumerate(callee_shares) for _ in range(share)]
    while True:
        stack = names[:1]
        for turn in chance.choices(turns, k=chance.choice(DEPTHS) - 1):
            stack.append(callees[stack[-1]][turn])
        yield stack


def write_distinct_stacks(path: Path, count: int, callee_shares: Sequence[int]) -> None:
    """One sample of each. The names go into a kallsyms beside the file."""
    recording = StackRecording()
    seen: set[int] = set()
    walks = random_walks(random.Random(1), callee_shares)
    while len(seen) < count:
        stack = next(walks)
        if (digest := hash(tuple(stack))) not in seen:
            seen.add(digest)
            recording.add(stack, seconds=60 * len(seen) / count)
    recording.write(path)


def write_exits(path: Path, events: int) -> None:
    """Each of 8 vCPUs has a CPU of its own, and exits every 100 microseconds from 500 addresses."""
    vcpus, exits_in_a_run = 8, 1000
    reasons = (exits.CPUID, exits.HLT, exits.IO)
    chance = random.Random(1)

    def one_round(number: int) -> bytes:
        made = exits.ExitRecording()
        for vcpu in range(vcpus):
            for step in range(number * exits_in_a_run, (number + 1) * exits_in_a_run):
                time = 100 * step + 50 * chance.random()
                place = chance.randrange(500)
                made.exit(time, reasons[place % 3], vcpu, vcpu, exits.KERNEL + 64 * place)
                made.entry(time + 1 + 40 * chance.random() ** 4, vcpu, vcpu)
        made.end_round()
        return b"".join(made.records)

    exits.ExitRecording().write(path, map(one_round, range(events // (2 * vcpus * exits_in_a_run))))


def sample(mode: int, pid: int, cpu: int, time: int, stack: Sequence[int]) -> bytes:
    return bytes(crafted.record(9, struct.pack(
        f"<QQiiQQQQq{len(stack)}Q", 1, stack[0], pid, pid, time, cpu, 1000, 1 + len(stack),
        CONTEXTS[mode], *stack), mode))


def write_records(path: Path, records: Iterable[bytes | bytearray]) -> None:
    """A file whose one event is cpu-clock, with the id 1."""
    attr_at, data_at = 112, 256
    with path.open("wb") as file:
        file.seek(data_at)
        file.writelines(records)
        size = file.tell() - data_at
        file.seek(0)
        file.write(struct.pack("<8s6Q48xQ", b"PERFILE2", 104, 144, attr_at, 144, data_at, size, 1))
        file.write(struct.pack("<IIQQQQQ80xQQ", 1, 128, 0, 1, SAMPLE_TYPE, 0, 1 << 18, 104, 8))


class Code:
    """A kernel or a module, with names about as long and as repetitive as those of Linux."""

    def __init__(self, chance: random.Random, functions: int) -> None:
        words = ["".join(chance.choices("abcdefghilmnoprstuv", k=chance.randint(2, 7)))
                 for _ in range(2000)]
        *self.offsets, self.size = itertools.accumulate(
            (16 * chance.randint(1, 14) for _ in range(functions)), initial=0)
        # The lines of each mebibyte, with a mark for the leading digits that they share.
        self._parts: list[bytes] = []
        for _, offsets in itertools.groupby(self.offsets, lambda offset: offset // MEBIBYTE):
            lines = []
            for number, offset in enumerate(offsets):
                if number % 32 == 0:
                    subsystem = "_".join(chance.choices(words, k=2))
                name = "_".join([subsystem, *chance.choices(words[:200], k=chance.randint(1, 2))])
                lines.append(f"@{offset % MEBIBYTE:05x} t {name}\n")
            self._parts.append("".join(lines).encode())

    def kallsyms(self, start: int, last_name: bytes = b"last") -> bytes:
        """As a string of an extension. `start` is a multiple of a mebibyte."""
        text = b"".join(part.replace(b"@", b"%011x" % (start // MEBIBYTE + number))
                        for number, part in enumerate(self._parts))
        text += b"%x t %s\n" % (start + self.size - 1, last_name)
        if len(text) < 4096:
            return bytes(crafted.string(text))
        stored = bytes(crafted.zstd(text, "-1"))
        return struct.pack("<II", len(text), len(stored)) + stored


class Tables(Enum):
    """How a recording holds its guests' symbols."""

    SHARED = "shared"  # each distinct table once, as `record --vm all` writes them
    OWN = "own"  # the same for guests of which no two have the same kernel
    REPEATED = "repeated"  # for each guest at its own addresses, as the first release wrote them


def write_guests(path: Path, count: int, tables: Tables) -> None:
    """Guests vm0, vm1 and so on have a sample each. Their probes then find, one after the other,
    one of 5 kernels of 120,000 functions and 40 modules, at an address of the guest's own. Then
    each has 200 samples with stacks."""
    chance = random.Random(1)
    kernels = [Code(chance, 120_000) for _ in range(5)]
    modules = [Code(chance, 100) for _ in range(40)]
    numbers: dict[object, int] = {}

    def code_of(pid: int, module: bytes, code: Code, start: int) -> Iterator[bytes]:
        symbols = code.kallsyms(start) if tables is Tables.REPEATED else crafted.string(b"")
        if tables is not Tables.REPEATED:
            key = pid if tables is Tables.OWN and not module else code
            if key not in numbers:
                numbers[key] = 1 + len(numbers)
                text = code.kallsyms(TABLE_START, b"last_of_%d" % numbers[key])
                yield crafted.extension(TABLE_KIND, struct.pack("<Q", numbers[key]) + text, 0)
            symbols += struct.pack("<Q", numbers[key])
        yield crafted.extension(CODE_KIND, struct.pack("<i", pid) + crafted.string(module)
                                + struct.pack("<QQB", start, start + code.size, 0) + symbols, pid)

    def records() -> Iterator[bytes]:
        yield from (sample(GUEST_KERNEL, 1000 + number, 0, 1, [TEXT]) for number in range(count))
        yield crafted.ROUND
        places = {}
        for number in range(count):
            pid, kernel = 1000 + number, kernels[number % len(kernels)]
            start = TEXT + 2 * MEBIBYTE * chance.randrange(480)
            yield crafted.vm(b"vm%d" % number, pid, pid)
            yield from code_of(pid, b"", kernel, start)
            for index, module in enumerate(modules):
                yield from code_of(pid, b"module%d" % index, module,
                                   0xffffffffc0000000 + MEBIBYTE * (index + number % 64))
            yield crafted.ROUND
            places[pid] = [start + offset + 8 for offset in kernel.offsets[::3000]]
        for tick in range(200):
            for pid, addresses in places.items():
                first = chance.randrange(len(addresses) - 8)
                yield sample(GUEST_KERNEL, pid, 0, 10**9 + 10**7 * tick + pid,
                             addresses[first:first + 8])
            yield crafted.ROUND

    write_records(path, records())


def write_many_cpus(path: Path, size: float, cpus: int) -> None:
    """Busy CPUs, each with a process of its own. A round has half of each one's default ring. The
    names of the 2,000 functions go into a kallsyms beside the file."""
    chance = random.Random(1)
    addresses = [TEXT + 64 * number for number in range(1, 2001)]
    path.with_suffix(".kallsyms").write_text(f"{TEXT:x} T _text\n" + "".join(
        f"{address:x} T function_{number}\n" for number, address in enumerate(addresses)))
    stacks = [[address + 8 for address in chance.sample(addresses, 16)] for _ in range(200)]
    sample_size = len(sample(KERNEL, 0, 0, 0, stacks[0]))
    in_a_run = (256 << 10) // sample_size
    # Its times leave their upper half to the round's number.
    block = bytearray().join(
        sample(KERNEL, 1000 + cpu, cpu, (step * 2**32 + chance.getrandbits(32)) // in_a_run,
               chance.choice(stacks)) for cpu in range(cpus) for step in range(in_a_run))

    def records() -> Iterator[bytes | bytearray]:
        yield crafted.mapping(b"[kernel.kallsyms]_text", TEXT, MEBIBYTE, -1, 1, KERNEL, TEXT)
        yield from (crafted.comm(b"worker", 1000 + cpu) for cpu in range(cpus))
        for number in range(1, 1 + round(size / len(block))):
            for index, byte in enumerate(struct.pack("<H", number), TIME_IN_SAMPLE + 4):
                block[index::sample_size] = bytes([byte]) * (cpus * in_a_run)
            yield block
            yield crafted.ROUND

    write_records(path, records())
