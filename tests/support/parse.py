"""Reads what kvmprof and perf print."""

import itertools
import re
from typing import NamedTuple

_ROW = re.compile(r"\s*((?:\d+\.\d+%\s+)+)(\d+)\s+(\S.*)")
_SAMPLE = re.compile(
    r"\s*(?P<comm>.*?)\s+(?:(?P<pid>-?\d+)/)?(?P<tid>-?\d+)\s+(?:\[(?P<cpu>-?\d+)\]\s+)?"
    r"(?P<time>\d+\.\d+):\s+(?:(?P<period>\d+)\s+)?(?P<event>\S+):(?:\s+(?P<rest>.*))?")
_FRAME = re.compile(r"\s*([0-9a-f]+) (.*?)(?:\+0x[0-9a-f]+)? \((\S.*)\)")


class Row(NamedTuple):
    percents: tuple  # Children and Self, or Overhead alone
    samples: int
    keys: tuple  # one text for each sort key; a symbol keeps its "[k] "


class Frame(NamedTuple):
    ip: int
    symbol: str
    dso: str


class Sample(NamedTuple):
    comm: str
    pid: int | None
    tid: int
    cpu: int | None
    time: str
    period: int | None
    event: str
    frames: list  # innermost first

    @property
    def stack(self):
        return [frame.symbol for frame in self.frames]


def report_rows(text):
    """The rows of `report -n --stdio`, without their call graphs."""
    return [
        Row(tuple(map(float, row[1].replace("%", "").split())), int(row[2]),
            tuple(re.split(r"\s{2,}", row[3].strip())))
        for row in map(_ROW.fullmatch, text.splitlines()) if row]


def with_ties_sorted(rows, figures):
    """The rows in their order, which is free only among neighbours with equal `figures(row)`."""
    return [row for tie, group in itertools.groupby(rows, figures)
            for row in (sorted(group) if tie else group)]


def report_counts(text):
    """Samples by the last sort key of `report -n --stdio`; a symbol loses its "[k] "."""
    counts = {}
    for row in report_rows(text):
        key = re.sub(r"^\[.\] ", "", row.keys[-1])
        counts[key] = counts.get(key, 0) + row.samples
    return counts


def script_samples(text):
    """The samples of `script` with its default fields, to which `-F +pid` may be added."""
    samples = []
    for line in text.splitlines():
        if not line.startswith("\t"):
            head = _SAMPLE.fullmatch(line)
            if not head:
                continue
            pid, tid, cpu, period = (
                head[name] and int(head[name]) for name in ("pid", "tid", "cpu", "period"))
            samples.append(
                Sample(head["comm"], pid, tid, cpu, head["time"], period, head["event"], []))
            line = head["rest"] or ""
        if frame := _FRAME.fullmatch(line):
            samples[-1].frames.append(Frame(int(frame[1], 16), frame[2], frame[3]))
    return samples


def stop_reasons(text):
    """Stacks by the reason for which their unwind ended, from `report --stats`."""
    return {reason: int(count) for reason, count in re.findall(r"(\w[\w ]*) stacks: +(\d+)", text)}
