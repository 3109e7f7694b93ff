"""The newest perf that Debian has, with the libraries that it was built for."""

import re
import sys
from pathlib import Path

from .debian import APT_GET, cached, foreign_lists, output_of, unpack

SUITES = ["trixie-backports", "trixie"]
# Unlike LD_LIBRARY_PATH, the loader's option does not reach the programs that perf starts.
LAUNCHER = """#!/bin/sh
lib=${0%/*}/usr/lib/x86_64-linux-gnu
exec "$lib/ld-linux-x86-64.so.2" --library-path "$lib" --argv0 perf "${0%/*}/usr/bin/perf" "$@"
"""


def fetch_newest_perf() -> Path:
    """A program that runs it."""
    return cached("newest-perf", _download) / "perf"


def _download(tree: Path) -> None:
    print(f"downloading perf from {SUITES[0]}", file=sys.stderr)
    with foreign_lists(SUITES) as options:
        plan = output_of(*APT_GET, *options, "--simulate", "--no-install-recommends", "install",
                         "linux-perf")
        needed = re.findall(r"(?m)^Inst (linux-perf|lib\S+|zlib\S+) \((\S+)", plan)
        unpack([f"{name}={version}" for name, version in needed], tree, options)
    (tree / "perf").write_text(LAUNCHER)
    (tree / "perf").chmod(0o755)
    output_of(tree / "perf", "version")
