"""Reads what `export` writes: pprof's format by pprof itself, the others by their definitions."""

import gzip
import json
import re
from collections import Counter
from typing import NamedTuple


def folded_counts(text):
    """Samples by stack, outermost first."""
    lines = [line.rpartition(" ") for line in text.splitlines()]
    counts = Counter({tuple(stack.split(";")): int(count) for stack, _, count in lines})
    assert len(counts) == len(lines), "a stack has two lines"
    return counts


class PprofLine(NamedTuple):
    function: str
    source: str


class PprofSample(NamedTuple):
    values: dict  # by "type/unit"
    labels: dict
    lines: list  # outermost first; code with no name has none
    mappings: list  # "FILE BUILD_ID", outermost first


def pprof_samples(raw):
    """From the text of `pprof -raw`."""
    _, samples, locations, mappings = re.split(r"(?m)^(?:Samples:|Locations|Mappings)\n", raw)
    files = {number: file.strip() for number, file in
             re.findall(r"(?m)^(\d+): \S+ (.*?)(?:\[(?:FN|FL|LN|IN)\])*$", mappings)}
    places = {}
    for block in re.split(r"(?m)^ *(?=\d+: 0x)", locations)[1:]:
        number, mapping, rest = re.fullmatch(r"(?s)(\d+): \S+ (?:M=(\d+) )?(.*)", block).groups()
        lines = re.findall(r"(?m)^ *(.+) (\S*:\d+) s=0", rest)
        places[number] = [PprofLine(*line) for line in reversed(lines)], files.get(mapping)
    types, _, samples = samples.partition("\n")
    types = types.replace("[dflt]", "").split()
    return [
        PprofSample(dict(zip(types, map(int, values.split()), strict=True)),
                    dict(re.findall(r"(\w+):\[(.*?)\](?= \w+:\[|$)", labels)),
                    [line for each in reversed(stack.split()) for line in places[each][0]],
                    [places[each][1] for each in reversed(stack.split())])
        for values, stack, labels in re.findall(r"([\d ]+): ([\d ]*)\n +(.*)\n", samples)]


class FirefoxSample(NamedTuple):
    track: str
    tid: int
    milliseconds: float
    stack: tuple  # outermost first, without the libraries
    category: str  # of the innermost frame


def _rows(table):
    return [{field: row[column] for field, column in table["schema"].items()}
            for row in table["data"]]


def firefox_samples(path):
    contents = path.read_bytes()
    profile = json.loads((gzip.decompress(contents) if path.suffix == ".gz" else contents).decode())
    samples = []
    for thread in profile["threads"]:
        frames, stacks = _rows(thread["frameTable"]), []
        for row in _rows(thread["stackTable"]):
            frame = frames[row["frame"]]
            name = re.sub(r" \(in [^)]*\)$", "", thread["stringTable"][frame["location"]])
            callers = () if row["prefix"] is None else stacks[row["prefix"]][0]
            category = profile["meta"]["categories"][frame["category"]]["name"]
            stacks.append(((*callers, name), category))
        track = thread["processName" if thread["name"] == "GeckoMain" else "name"]
        rows = _rows(thread["samples"])
        assert rows == sorted(rows, key=lambda row: row["time"])
        samples += [FirefoxSample(track, thread["tid"], row["time"], *stacks[row["stack"]])
                    for row in rows]
    return samples
