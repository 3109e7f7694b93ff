"""Runs commands, measures them and prints the results."""

import argparse
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[3]

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    """Children that the command waited for count too."""

    seconds: float
    cpu_seconds: float
    megabytes: float  # at the peak, and never less than this process has
    status: int


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--kvmprof", type=lambda path: Path(path).resolve(),
                        default=PROJECT / "build/kvmprof")
    return parser


def environment() -> dict[str, str]:
    """No downloads, and none of the user's settings for perf."""
    return {**os.environ, "DEBUGINFOD_URLS": "", "PERF_CONFIG": os.devnull}


def give_up(command: Command, errors: bytes) -> None:
    sys.exit(f"{shlex.join(map(str, command))} failed:\n{errors.decode(errors='replace')}")


def output_of(command: Command, folder: Path | None = None) -> str:
    done = subprocess.run(command, cwd=folder, env=environment(), stdin=subprocess.DEVNULL,
                          capture_output=True)
    if done.returncode != 0:
        give_up(command, done.stderr)
    return done.stdout.decode(errors="replace")


def measure(command: Command, *, output: Path = Path(os.devnull), check: bool = True,
            prepare: Callable[[], None] | None = None) -> Cost:
    """`prepare` runs in the child, ahead of the command."""
    with output.open("wb") as stdout, tempfile.TemporaryFile() as stderr:
        start = time.perf_counter()
        child = subprocess.Popen(command, env=environment(), stdin=subprocess.DEVNULL,
                                 stdout=stdout, stderr=stderr, preexec_fn=prepare)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if check and child.returncode != 0:
            stderr.seek(0)
            give_up(command, stderr.read())
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6,
                child.returncode)


def compile_program(name: str, folder: Path) -> Path:
    """One of tests/programs, with frame pointers."""
    output_of(["cc", "-O1", "-fno-omit-frame-pointer", "-pthread", "-o", folder / name,
               PROJECT / f"tests/programs/{name}.c"])
    return folder / name


def perf_record(cache: Path) -> Command:
    """With BPF events, perf waits up to a second for a thread of its own when it ends."""
    return ["perf", "--buildid-dir", cache, "record", "--no-bpf-event"]


def kvmprof_record(kvmprof: Path, cache: Path) -> Command:
    return [kvmprof, "--buildid-dir", cache, "record"]


def count_samples(recording: Path) -> int:
    """By perf's reading."""
    counts = re.search(r"SAMPLE events: +(\d+)",
                       output_of(["perf", "report", "--stats", "-i", recording]))
    if not counts:
        sys.exit(f"{recording} has no samples")
    return int(counts[1])


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} CPUs, "
            f"Linux {platform.release()}, load {os.getloadavg()[0]:.1f}")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In Markdown, each row as soon as it is known."""
    print("\n|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
