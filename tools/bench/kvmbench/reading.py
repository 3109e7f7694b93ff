"""Times `report` and `script` beside perf's, and the Firefox export beside samply's."""

import os
import re
import subprocess
import sys
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from . import inputs
from .harness import Command, Cost, count_samples, environment, measure, output_of, print_table

MOST_MEMORY_SHARE = 0.5
LEAST_TIMES_SAMPLY = 4
# perf gives up on some stacks that kvmprof follows to their end.
MOST_LINES_APART = 0.4


@dataclass(frozen=True)
class Case:
    kind: str
    arguments: str
    least_speedup: int


CASES = (
    Case("flat", "report --stdio", 8),
    Case("flat", "script", 8),
    Case("fp", "report --stdio", 40),
    Case("fp", "script", 20),
    Case("dwarf", "report --stdio --no-inline", 20),
    Case("dwarf", "script --no-inline", 15),
    Case("inline", "report --stdio --inline", 30),
    Case("inline", "script --inline", 30),
)


@dataclass
class Output:
    lines: int = 0
    events: int = 0  # the total in a report's heading, or the samples of a script
    has_inlined_frames: bool = False
    checksum: int = 0


@dataclass(frozen=True)
class Tools:
    kvmprof: Path
    perfs: Sequence[Command]  # the first one is also the measure of the same work
    samply: Command | None


def size_of(cost: Cost) -> str:
    return f"{cost.seconds:.2f} s, {cost.megabytes:.0f} MB"


@dataclass(frozen=True)
class Result:
    case: Case
    line_share: float
    perfs: list[Cost]
    all_cores: Cost
    one_core: Cost

    @property
    def perf(self) -> Cost:
        return min(self.perfs, key=attrgetter("seconds"))

    def misses(self) -> list[str]:
        met = {"speed": self.perf.seconds >= self.case.least_speedup * self.all_cores.seconds,
               "memory": self.all_cores.megabytes <= MOST_MEMORY_SHARE * self.perf.megabytes}
        return [target for target, is_met in met.items() if not is_met]

    def cells(self) -> list[str]:
        def marked(target: str, text: str) -> str:
            return f"**{text}**" if target in self.misses() else text

        return [self.case.kind, f"`{self.case.arguments}`", *map(size_of, self.perfs),
                size_of(self.all_cores),
                marked("speed", f"{self.perf.seconds / self.all_cores.seconds:.1f}x"),
                f"{self.case.least_speedup}x",
                marked("memory", f"{self.all_cores.megabytes / self.perf.megabytes:.0%}"),
                f"{self.line_share:.0%}", f"{self.one_core.seconds:.2f} s"]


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


def words_for(kind: str, arguments: str, folder: Path) -> Command:
    return ["--buildid-dir", folder / "buildid", *arguments.split(), "-i", folder / f"{kind}.data"]


def commands(case: Case, tools: Tools, folder: Path) -> tuple[list[Command], Command, Command]:
    """Each perf's, ours, and ours with one thread."""
    words = words_for(case.kind, case.arguments, folder)
    return ([[*perf, *words] for perf in tools.perfs], [tools.kvmprof, *words],
            [tools.kvmprof, *words, "--jobs", "1"])


def check_same_work(case: Case, tools: Tools, folder: Path) -> float:
    """Returns our lines as a share of perf's. It also brings all files into the page cache."""
    perfs, *own = commands(case, tools, folder)
    theirs, ours, single = map(summarise, (perfs[0], *own))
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


def fastest(turns: list[list[Cost]]) -> list[Cost]:
    return [min(costs, key=attrgetter("seconds")) for costs in zip(*turns)]


def time_in_turn(case: Case, line_share: float, tools: Tools, folder: Path, runs: int) -> Result:
    print(f"timing {case.arguments} of {case.kind}.data", file=sys.stderr)
    perfs, ours, single = commands(case, tools, folder)
    *theirs, all_cores, one_core = fastest(
        [[*map(measure, (*perfs, ours)), measure(single, prepare=pin_to_one_cpu)]
         for _ in range(runs)])
    return Result(case, line_share, theirs, all_cores, one_core)


def compare_exports(kvmprof: Path, samply: Command, folder: Path, runs: int) -> bool:
    rows, met = [], True
    target = folder / "profile.json"
    for kind in inputs.KINDS:
        both: list[Command] = [
            [*samply, "import", "--save-only", "-o", target, folder / f"{kind}.data"],
            [kvmprof, *words_for(kind, "export --format firefox", folder), "-o", target]]
        turns = []
        for _ in range(runs):
            costs = []
            for command in both:
                costs.append(measure(command))
                target.unlink()
            turns.append(costs)
        theirs, ours = fastest(turns)
        times = theirs.seconds / ours.seconds
        met &= times >= LEAST_TIMES_SAMPLY
        rows.append([kind, size_of(theirs), size_of(ours),
                     f"{times:.1f}x" if times >= LEAST_TIMES_SAMPLY else f"**{times:.1f}x**"])
    print_table(["File", "`samply import`", "`export --format firefox`", "Speed"], rows)
    return met


def compare(tools: Tools, folder: Path, runs: int) -> bool:
    """Whether all targets are met."""
    inputs.make_missing(folder)
    print_table(["File", "Samples", "Size"], (
        [kind, f"{count_samples(path):,}", f"{path.stat().st_size / 1e6:.0f} MB"]
        for kind in inputs.KINDS for path in [folder / f"{kind}.data"]))
    with inputs.jit_maps_in_place(folder):
        print("comparing the outputs", file=sys.stderr)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            shares = list(pool.map(lambda case: check_same_work(case, tools, folder), CASES))
        results = [time_in_turn(case, share, tools, folder, runs)
                   for case, share in zip(CASES, shares)]
        versions = [output_of([*perf, "--version"]).replace("version ", "").strip()
                    for perf in tools.perfs]
        print_table(["File", "Command", *versions, "kvmprof", "Speed", "Target", "Memory", "Lines",
                     "On one core"], (result.cells() for result in results))
        met = not any(result.misses() for result in results)
        if tools.samply:
            met &= compare_exports(tools.kvmprof, tools.samply, folder, runs)
    return met
