"""Records real programs with perf, for both tools to read."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .harness import Command, compile_program, output_of, perf_record

SECONDS = 10

TEMPLATES = """
#include <filesystem>
#include <future>
#include <iostream>
#include <regex>
int main(int, char** argv) {
  const std::regex wanted(argv[2]);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(argv[1])) {
    auto found = std::async([&] { return std::regex_search(entry.path().string(), wanted); });
    if (found.get()) std::cout << entry << '\\n';
  }
}
"""

JAVASCRIPT = """
const v8 = require('v8');
require('fs').writeFileSync('node.pid', String(process.pid));
function grow(depth) {
  if (depth === 0) return Math.random().toString(36);
  return {depth, children: [grow(depth - 1), grow(depth - 1)]};
}
function weigh(node) {
  return node.children ? node.children.reduce((sum, next) => sum + weigh(next), 0) : node.length;
}
while (true) weigh(v8.deserialize(v8.serialize(JSON.parse(JSON.stringify(grow(12))))));
"""

PYTHON = """
import ast, marshal, pathlib, pickle, re, typing
text = pathlib.Path(typing.__file__).read_text()
while True:
    tree = pickle.loads(pickle.dumps(ast.parse(text)))
    marshal.dumps(compile(tree, "typing", "exec"))
    sorted(re.split(r"\\W+", text))
"""


def for_a_while(seconds: float, command: Command) -> Command:
    """Succeeds only if the command lasts that long."""
    return ["sh", "-c", 'timeout "$@"; [ $? = 124 ]', "sh", str(seconds), *command]


def compilers(folder: Path, count: int = 1) -> Command:
    source = folder / "templates.cpp"
    source.write_text(TEMPLATES)
    loop = 'while g++ -std=c++17 -O2 -S -o /dev/null "$0"; do :; done & '
    return ["sh", "-c", loop * count + "wait", source]


def compilers_on_all_cpus(folder: Path) -> Command:
    return compilers(folder, len(os.sched_getaffinity(0)))


def node(folder: Path) -> Command:
    if shutil.which("node"):
        return ["node", "--perf-basic-prof", "-e", JAVASCRIPT]
    print("node is missing, so fp.data is of tests/programs/fixed_work.c", file=sys.stderr)
    return [compile_program("fixed_work", folder), str(2**62)]


def python(_: Path) -> Command:
    """The first on PATH, without the script that may stand in for it there."""
    program = output_of(["python3", "-c", "import sys; print(sys.executable)"]).strip()
    return [program, "-c", PYTHON]


KINDS: dict[str, tuple[str, Callable[[Path], Command]]] = {
    "flat": ("-F 20000", compilers_on_all_cpus),
    "fp": ("-F 20000 -g", node),
    "dwarf": ("-F 4000 --call-graph dwarf", compilers),
    "inline": ("-F 2000 --call-graph dwarf", python),
}


def make_missing(folder: Path) -> None:
    """Leaves KIND.data and the cache `buildid` there."""
    for kind, (options, workload) in KINDS.items():
        if (folder / f"{kind}.data").exists():
            continue
        print(f"recording {kind}.data", file=sys.stderr)
        output_of([*perf_record(folder / "buildid"), "-e", "cpu-clock", *options.split(),
                   "-o", "unfinished.data", "--", *for_a_while(SECONDS, workload(folder))], folder)
        keep_jit_map(folder)
        (folder / "unfinished.data").rename(folder / f"{kind}.data")


def keep_jit_map(folder: Path) -> None:
    if (pid := folder / "node.pid").exists():
        shutil.move(f"/tmp/perf-{pid.read_text()}.map", folder)
        pid.unlink()


@contextmanager
def jit_maps_in_place(folder: Path) -> Iterator[None]:
    """Readers look for them in /tmp."""
    with ExitStack() as placed:
        for kept in folder.glob("perf-*.map"):
            if not (place := Path("/tmp", kept.name)).exists():
                shutil.copy2(kept, place)  # its time ties it to the recording
                placed.callback(place.unlink)
        yield
