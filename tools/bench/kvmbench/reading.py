"""Times `report` and `script` beside perf's."""

import os
import re
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from . import inputs
from .harness import Command, Cost, count_samples, environment, measure, print_table

MOST_MEMORY_SHARE = 0.5
# perf gives up on some stacks that kvmprof follows to their end.
MOST_LINES_APART = 0.4


@dataclass(frozen=True)
class Case:
    kind: str
    arguments: str
    least_speedup: int


CASES = (
    Case("flat", "report --stdio", 5),
    Case("flat", "script", 5),
    Case("fp", "report --stdio", 20),
    Case("fp", "script", 10),
    Case("dwarf", "report --stdio --no-inline", 20),
    Case("dwarf", "script --no-inline", 15),
    Case("inline", "report --stdio --inline", 15),
    Case("inline", "script --inline", 15),
)


@dataclass
class Output:
    lines: int = 0
    events: int = 0  # the total in a report's heading, or the samples of a script
    has_inlined_frames: bool = False
    checksum: int = 0


@dataclass(frozen=True)
class Result:
    case: Case
    line_share: float
    perf: Cost
    all_cores: Cost
    one_core: Cost

    def misses(self) -> list[str]:
        met = {"speed": self.perf.seconds >= self.case.least_speedup * self.all_cores.seconds,
               "memory": self.all_cores.megabytes <= MOST_MEMORY_SHARE * self.perf.megabytes}
        return [target for target, is_met in met.items() if not is_met]

    def cells(self, ours: Cost) -> list[str]:
        return [self.case.kind, f"`{self.case.arguments}`",
                f"{ours.seconds:.2f} s, {ours.megabytes:.0f} MB",
                f"{self.perf.seconds / ours.seconds:.1f}x",
                f"{ours.megabytes / self.perf.megabytes:.0%}"]


def summarise(command: Command) -> Output:
    output = Output()
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE,
                          stderr=subprocess.DEVNULL) as child:
        assert child.stdout
        while lines := child.stdout.read(1 << 16) + child.stdout.readline():
            output.lines += lines.count(b"\n")
            output.events += len(re.findall(rb" cpu-clock\S*: ", lines))
            output.events += sum(map(int, re.findall(rb"# Event count \(approx.\): (\d+)", lines)))
            output.has_inlined_frames |= b"(inlined)" in lines
            output.checksum = zlib.crc32(lines, output.checksum)
    if child.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed")
    return output


def commands(case: Case, kvmprof: Path, folder: Path) -> tuple[Command, Command, Command]:
    """perf's, ours, and ours with one thread."""
    words: Command = ["--buildid-dir", folder / "buildid", *case.arguments.split(),
                      "-i", folder / f"{case.kind}.data"]
    return ["perf", *words], [kvmprof, *words], [kvmprof, *words, "--jobs", "1"]


def check_same_work(case: Case, kvmprof: Path, folder: Path) -> float:
    """Returns our lines as a share of perf's. It also brings all files into the page cache."""
    theirs, ours, single = map(summarise, commands(case, kvmprof, folder))
    name = f"{case.arguments} of {case.kind}.data"
    if ours != single:
        sys.exit(f"{name}: --jobs 1 changes the output")
    if (not ours.events or ours.events != theirs.events
            or ours.has_inlined_frames < theirs.has_inlined_frames
            or abs(ours.lines - theirs.lines) > MOST_LINES_APART * theirs.lines):
        sys.exit(f"{name} is not the same work:\nperf:    {theirs}\nkvmprof: {ours}")
    if case.kind == "inline" and not theirs.has_inlined_frames:
        print(f"{name} has no inlined frames: python3 lacks debug information", file=sys.stderr)
    return ours.lines / theirs.lines


def pin_to_one_cpu() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def time_in_turn(case: Case, kvmprof: Path, folder: Path, runs: int) -> list[Cost]:
    """The fastest run of each of the three commands."""
    print(f"timing {case.arguments} of {case.kind}.data", file=sys.stderr)
    theirs, ours, single = commands(case, kvmprof, folder)
    turns = [(measure(theirs), measure(ours), measure(single, prepare=pin_to_one_cpu))
             for _ in range(runs)]
    return [min(costs, key=attrgetter("seconds")) for costs in zip(*turns)]


def print_results(results: list[Result]) -> None:
    def row(result: Result) -> list[str]:
        cells, misses = result.cells(result.all_cores), result.misses()
        return [*cells[:2], f"{result.perf.seconds:.2f} s, {result.perf.megabytes:.0f} MB",
                *cells[2:], f"{result.line_share:.0%}", f"{result.case.least_speedup}x",
                f"**{' and '.join(misses)}**" if misses else ""]

    print("\nOn all cores:")
    print_table(["File", "Command", "perf", "kvmprof", "Speed", "Memory", "Lines", "Target",
                 "Missed"], map(row, results))
    print("\nOn one core:")
    print_table(["File", "Command", "kvmprof", "Speed", "Memory"],
                (result.cells(result.one_core) for result in results))


def compare(kvmprof: Path, folder: Path, runs: int) -> bool:
    """Whether all targets are met."""
    inputs.make_missing(folder)
    print_table(["File", "Samples", "Size"], (
        [kind, f"{count_samples(path):,}", f"{path.stat().st_size / 1e6:.0f} MB"]
        for kind in inputs.KINDS for path in [folder / f"{kind}.data"]))
    with inputs.jit_maps_in_place(folder):
        print("comparing the outputs", file=sys.stderr)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            shares = list(pool.map(lambda case: check_same_work(case, kvmprof, folder), CASES))
        results = [Result(case, share, *time_in_turn(case, kvmprof, folder, runs))
                   for case, share in zip(CASES, shares)]
    print_results(results)
    return not any(result.misses() for result in results)
