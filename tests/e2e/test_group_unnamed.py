"""--group-unnamed, against what the symbols said before the program was stripped."""

import re
import shutil
import struct
import subprocess
from collections import Counter

import pytest

from support.guest_recording import GuestRecording, Run
from support.parse import report_counts, script_samples

TABLE = ("report", "-n", "--no-children", "-g", "none", "-s", "symbol", "-d", "app")


@pytest.fixture(params=["-pie", "-no-pie"])
def program(request, compile_program, perf, tmp_path):
    app = shutil.copy(compile_program("unwind_cases", "-pthread", request.param), tmp_path / "app")
    perf("record", "-N", "--no-bpf-event", "-e", "cpu-clock:u", "-F", 4000,
         "--call-graph", "dwarf,2048", "-o", "perf.data", app, "spin")
    return app


def strip(program, *options):
    """Returns the label that each function should have then."""
    listing = subprocess.check_output(["objdump", "-dF", program], text=True)
    subprocess.run(["strip", *options, program], check=True)
    return {name: f"app+{offset}"
            for name, offset in re.findall(r"(?m)^\w+ <(\w+)> \(File Offset: (\w+)\):", listing)}


def test_a_function_is_one_row_and_one_frame(kvmprof, program, tmp_path):
    def stacks(*options):
        samples = script_samples(kvmprof("script", "--no-inline", *options).stdout)
        # The loader has a _start of its own.
        return Counter(tuple(name for name, frame in zip(sample.stack, sample.frames)
                             if frame.dso == str(program)) for sample in samples)

    rows, named = report_counts(kvmprof(*TABLE).stdout), stacks()
    labels = strip(program)
    expected = {labels.get(name, name): count for name, count in rows.items()}
    assert expected[labels["spin"]] > 10
    assert not any("app+" in row for row in report_counts(kvmprof(*TABLE).stdout))
    assert report_counts(kvmprof(*TABLE, "--group-unnamed").stdout) == expected
    assert any("middle" in stack for stack in named)
    assert stacks("--group-unnamed") == {
        tuple(labels.get(name, name) for name in stack): count for stack, count in named.items()}
    assert f"{labels['middle']};{labels['spin']} " in kvmprof("export", "--group-unnamed").stdout
    assert labels["spin"] not in kvmprof(*TABLE, "--group-unnamed", "-U").stdout

    run = Run(tmp_path / "perf.data")
    guest = GuestRecording(run, web=500)
    guest.map(500, 1, run.maps_with(program, path="/app"))
    guest.run(500, 1, run.samples)
    guest.save(tmp_path / "guest.data")
    in_guest = kvmprof(*TABLE, "--group-unnamed", "-i", "guest.data", "--guestroot", ".")
    assert report_counts(in_guest.stdout) == expected


def with_hole(program, function_start):
    """The file with one entry of .eh_frame made a filler, as in an excerpt."""
    def shown(*command):
        return subprocess.check_output([*command, program], text=True)

    section = int(re.search(r" \.eh_frame +\w+ +\w+ +\w+ +(\w+)", shown("objdump", "-h"))[1], 16)
    position, length = (int(number, 16) for number in re.search(
        rf"(?m)^(\w+) (\w+) \w+ FDE .* pc=0*{function_start:x}\.\.",
        shown("readelf", "-wf")).groups())
    image = bytearray(program.read_bytes())
    struct.pack_into(f"{length}s", image, section + position + 4, b"\0\0\0\0\1\0\1\x78\x10")
    return bytes(image)


def test_an_excerpt_with_holes_groups_by_the_entries_that_it_has(kvmprof, program, tmp_path):
    listing = subprocess.check_output(["nm", program], text=True)
    starts = {name: int(start, 16) for start, name in re.findall(r"(?m)^(\w+) [tT] (\w+)", listing)}
    samples = report_counts(kvmprof(*TABLE).stdout)["spin"]
    label = strip(program)["spin"]
    run = Run(tmp_path / "perf.data")

    def rows(lost_function, *options):
        guest = GuestRecording(run, web=500)
        guest.excerpt(500, 1, with_hole(program, starts[lost_function]))
        guest.map(500, 1, run.maps_with(program, path="/app", file=1))
        guest.run(500, 1, run.samples)
        guest.save(tmp_path / "guest.data")
        return report_counts(kvmprof(*TABLE, "-i", "guest.data", *options).stdout)

    # The entry of _start is the first.
    assert rows("_start", "--group-unnamed")[label] == samples
    alone = rows("spin", "--group-unnamed")
    assert sum(count for row, count in alone.items() if row.startswith("0x")) >= samples
    assert rows("spin", "--group-unnamed", "--guestroot=.")[label] == samples
