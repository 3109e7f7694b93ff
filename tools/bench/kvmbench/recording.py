"""Measures what `record` costs beside perf's."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TypeVar

from . import inputs
from .harness import (Command, Cost, compile_program, count_samples, kvmprof_record, measure,
                      output_of, perf_record, print_table)

MODES = {"no stacks": "", "`-g`": "-g", "`--call-graph dwarf`": "--call-graph dwarf"}
RATE = 20_000
STARTS_IN_A_RUN = 7
BUSY_TURNS_IN_A_RUN = 3
BUSY_SECONDS, COMPILER_SECONDS = 1, 2
# What is worse by less than this is within the noise.
MOST_RATIO = 1.05

Measured = TypeVar("Measured")


@dataclass(frozen=True)
class Recorder:
    command: Command
    cache: Path
    file: Path

    def run(self, options: str, workload: Command) -> tuple[Cost, str]:
        """Also returns what the workload printed."""
        printed = self.file.with_suffix(".txt")
        self.file.unlink(missing_ok=True)
        cost = measure([*self.command, "-e", "cpu-clock", "-F", str(RATE), *options.split(),
                        "-o", self.file, "--", *workload], output=printed)
        return cost, printed.read_text()


@dataclass(frozen=True)
class Row:
    name: str
    form: str
    values: Sequence[float]  # perf's, then ours
    is_target: bool = True

    def ratio(self) -> float:
        return self.values[1] / self.values[0]

    def cells(self) -> list[str]:
        emphasis = "**" if self.ratio() > MOST_RATIO else ""
        return [self.name, *map(self.form.format, self.values),
                f"{emphasis}{self.ratio():.2f}{emphasis}"]


class Comparison:
    def __init__(self, kvmprof: Path, folder: Path, runs: int) -> None:
        theirs, ours = folder / "perf-cache", folder / "kvmprof-cache"
        self.recorders = (Recorder(perf_record(theirs), theirs, folder / "perf.data"),
                          Recorder(kvmprof_record(kvmprof, ours), ours, folder / "kvmprof.data"))
        self.folder = folder
        self.runs = runs

    def in_turn(self, turns: int, run: Callable[[Recorder], Measured]) -> list[list[Measured]]:
        """perf's results, then ours."""
        results = [[run(recorder) for recorder in self.recorders] for _ in range(turns * self.runs)]
        return [list(side) for side in zip(*results)]

    def start_up(self) -> Iterator[Row]:
        bare = median(measure(["true"]).seconds for _ in range(STARTS_IN_A_RUN))

        def warm(recorder: Recorder) -> float:
            return 1e3 * (recorder.run("", ["true"])[0].seconds - bare)

        def empty(recorder: Recorder) -> float:
            shutil.rmtree(recorder.cache, ignore_errors=True)
            return warm(recorder)

        for cache, run in (("empty", empty), ("warm", warm)):
            yield Row(f"Time added to `true`, {cache} cache", "{:.0f} ms",
                      [median(side) for side in self.in_turn(STARTS_IN_A_RUN, run)])

    def busy_program(self) -> Iterator[Row]:
        program = compile_program("fixed_work", self.folder)

        def seconds_alone(rounds: int) -> float:
            return float(output_of([program, str(rounds)]).split()[0])

        rounds = int(1000 * BUSY_SECONDS / seconds_alone(1000))

        def run(recorder: Recorder, options: str) -> tuple[float, float, float]:
            """The recorder's microseconds a sample, in all and meanwhile; the program's time."""
            alone = seconds_alone(rounds // 4) * 4
            cost, printed = recorder.run(options, [program, str(rounds)])
            seconds, meanwhile, program_cpu = map(float, printed.split())
            scale = 1e6 / count_samples(recorder.file)
            return scale * (cost.cpu_seconds - program_cpu), scale * meanwhile, seconds / alone

        for mode, options in MODES.items():
            for recorder in self.recorders:
                recorder.run(options, [program, "100"])  # fills the cache
            sides = self.in_turn(BUSY_TURNS_IN_A_RUN, lambda recorder: run(recorder, options))
            in_all, meanwhile, time = zip(*(map(median, zip(*side)) for side in sides))
            yield Row(f"CPU time a sample, {mode}: in all", "{:.1f} µs", in_all)
            yield Row(f"CPU time a sample, {mode}: meanwhile", "{:.2f} µs", meanwhile,
                      is_target=False)
            yield Row(f"Busy program's time, {mode}", "{:.0%}", time)

    def compressed_size(self) -> Iterator[Row]:
        workload = inputs.for_a_while(COMPILER_SECONDS, inputs.compilers(self.folder))

        def run(recorder: Recorder, options: str) -> float:
            recorder.run(f"-z {options}", workload)
            return recorder.file.stat().st_size / count_samples(recorder.file)

        for mode, options in MODES.items():
            sides = self.in_turn(1, lambda recorder: run(recorder, options))
            yield Row(f"Size of a sample with `-z`, {mode}", "{:.1f} bytes",
                      [median(side) for side in sides])


def compare(kvmprof: Path, folder: Path, runs: int) -> bool:
    """Whether kvmprof is nowhere worse."""
    comparison = Comparison(kvmprof, folder, runs)
    rows = [*comparison.start_up(), *comparison.busy_program(), *comparison.compressed_size()]
    print_table(["Cost", "perf", "kvmprof", "Ratio"], map(Row.cells, rows))
    return all(row.ratio() <= MOST_RATIO for row in rows if row.is_target)
