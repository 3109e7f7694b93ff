"""No CFI may crash or stall either unwinder. One recording is read with many versions of a file."""

import os
import random
import struct
from pathlib import Path
from typing import NamedTuple

import pytest

from support import hostile_cfi
from support.parse import script_samples, stop_reasons
from support.tool import Tool

pytestmark = pytest.mark.parametrize("unwinder", ["builtin", "libunwind"])

# Clears e_shoff, e_shnum and e_shstrndx.
NO_SECTIONS = [(0x28, bytes(8)), (0x3c, bytes(4))]


class Recording(NamedTuple):
    program: Path
    image: bytes
    data: Path


def record(kvmprof_path, program, frequency):
    # With no copy in the build-id cache, the file that the tests damage is the one that is read.
    Tool(kvmprof_path, program.parent)("record", "-N", "-e", "cpu-clock:u", "-F", frequency,
                                       "--call-graph", "dwarf,1024", "--", program)
    return Recording(program, program.read_bytes(), program.parent / "perf.data")


@pytest.fixture(scope="module")
def generated(kvmprof_path, tmp_path_factory):
    program = tmp_path_factory.mktemp("generated") / "hostile"
    hostile_cfi.build(program)
    return record(kvmprof_path, program, 2000)


@pytest.fixture(scope="module")
def ordinary(kvmprof_path, compile_program):
    return record(kvmprof_path, compile_program("known_calls", "-fomit-frame-pointer", "-g0"), 300)


def reasons(kvmprof, recording, unwinder, patches=()):
    """How the unwinds end, once each (offset, bytes) is written over the program."""
    image = bytearray(recording.image)
    for offset, patch in patches:
        image[offset:offset + len(patch)] = patch
    recording.program.write_bytes(image)
    stats = kvmprof("report", "--stats", "-i", recording.data, "--unwinder", unwinder).stdout
    return stop_reasons(stats)


def test_generated_instructions(kvmprof, generated, unwinder):
    counts = reasons(kvmprof, generated, unwinder)
    output = kvmprof("script", "-i", generated.data, "--unwinder", unwinder)
    stacks = [sample.stack for sample in script_samples(output.stdout)]
    for name in hostile_cfi.FUNCTIONS:
        own = [stack for stack in stacks if stack[:1] == [name]]
        assert own, f"no sample in {name}"
        for stack in own:
            is_whole = stack[1:2] == ["main"] and stack[-1] == "_start"
            if name == "sound":
                assert is_whole
            elif not (name in hostile_cfi.ODD and is_whole):
                assert set(stack) == {name}

    assert sum(counts.values()) == len(stacks)
    assert counts["complete"] <= sum(stack[0] not in hostile_cfi.BROKEN for stack in stacks)
    assert all(counts[reason] for reason in ("bad rule", "no progress", "depth limit"))


@pytest.mark.parametrize("patches", [[], NO_SECTIONS], ids=["with sections", "without"])
def test_memory_stays_small(kvmprof, generated, patches, unwinder):
    """Left to itself, libdw takes gigabytes for remembers_many_registers."""
    assert reasons(kvmprof, generated, unwinder, patches)
    process = kvmprof.popen("report", "--stats", "-i", generated.data, "--unwinder", unwinder)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0 and usage.ru_maxrss < 1024 * 1024  # KiB


def test_extreme_lengths_counts_and_pointers(kvmprof, ordinary, unwinder):
    """Each word of both headers, and of the first entries, in turn."""
    intact = reasons(kvmprof, ordinary, unwinder)
    header = hostile_cfi.section(ordinary.program, ".eh_frame_hdr")
    frames = hostile_cfi.section(ordinary.program, ".eh_frame")
    offsets = [*range(header.offset, header.offset + 20, 4),
               *range(frames.offset, frames.offset + 84, 4)]
    results = [reasons(kvmprof, ordinary, unwinder, [(offset, struct.pack("<I", value))])
               for offset in offsets for value in (0x7fffffff, 0xffffffff)]
    assert {sum(result.values()) for result in results} == {sum(intact.values())}
    assert any(result != intact for result in results)


def test_random_damage(kvmprof, ordinary, unwinder):
    intact = reasons(kvmprof, ordinary, unwinder)
    sections = [hostile_cfi.section(ordinary.program, name)
                for name in (".eh_frame", ".eh_frame_hdr")]
    offsets = [start + index for start, size in sections for index in range(size)]
    changed = 0
    for seed in range(60):
        generator = random.Random(seed)
        patches = [(offset, generator.randbytes(1))
                   for offset in generator.sample(offsets, generator.choice((3, 10, 40)))]
        result = reasons(kvmprof, ordinary, unwinder, patches)
        assert sum(result.values()) == sum(intact.values()), f"seed {seed}"
        changed += result != intact
    assert changed > 10
