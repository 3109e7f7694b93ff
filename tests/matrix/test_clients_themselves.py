"""Real programs that drive perf or read its output, with kvmprof in its place."""

import base64
import functools
import json
import os
import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support.browser import Chromium
from support.recording import summary, wait_until
from support.tool import Tool

FROM_NPM = ("0x@6.0.0", "speedscope@1.25.0")
PARSER = Path("/usr/lib/x86_64-linux-gnu/libexec/hotspot-perfparser")
SCRIPT = """
function checksum(count) {
  let sum = 0;
  for (let i = 0; i < count; i++) sum = (sum * 31 + i) | 0;
  return sum;
}
for (const start = process.cpuUsage(); process.cpuUsage(start).user < 6e5;) checksum(1e6);
"""


@pytest.fixture(scope="session")
def node_modules():
    folder = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "kvmprof/clients"
    subprocess.run(["npm", "install", "--ignore-scripts", "--prefer-offline", "--no-audit",
                    "--no-fund", "--prefix", folder, *FROM_NPM], check=True)
    return folder / "node_modules"


@pytest.fixture
def run(kvmprof_path, tmp_path):
    """Runs a command that finds kvmprof as perf, also through a stand-in for sudo."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "perf").symlink_to(kvmprof_path)
    (folder / "sudo").write_text('#!/bin/sh\n[ "$1" = -E ] && shift\nexec "$@"\n')
    (folder / "sudo").chmod(0o755)
    (tmp_path / "busy.js").write_text(SCRIPT)
    with closing(Tool(Path("/usr/bin/env"), tmp_path)) as env:
        yield functools.partial(env, f"PATH={folder}:{os.environ['PATH']}")


@pytest.fixture
def busy(compile_program):
    """Its thread keeps its name, since speedscope makes a profile for each."""
    return compile_program("scripted_runtime", "-O0"), "code=anon", "run=scripted_runtime"


def parsed_by_hotspot(run, recording):
    """The number of samples, and the stream for the GUI, which has each name once."""
    counts = run(PARSER, "--input", recording, "--print-stats").stdout
    stream = run(PARSER, "--input", recording, text=False).stdout
    return int(re.search(r"samples: (\d+)", counts)[1]), stream


@pytest.mark.parametrize("options", ["--call-graph dwarf,8192 --aio --sample-cpu --mmap-pages 4M",
                                     "--call-graph dwarf -z", "--call-graph fp --switch-events"])
def test_hotspots_parser(run, busy, options):
    recorded = run("perf", "record", "-o", "perf.data", *options.split(), *busy)
    if "-z" in options:  # Debian's parser is built without zstd
        run("perf", "inject", "-i", "perf.data", "-o", "perf.data")
    count, stream = parsed_by_hotspot(run, "perf.data")
    assert count == summary(recorded.stderr).host > 0
    assert b"\0\0\0\4main" in stream


def test_node_after_inject(run, perf):
    run("perf", "record", "-k", "mono", "-g", "node", "--perf-prof", "busy.js")
    run("perf", "inject", "--jit", "-i", "perf.data", "-o", "jit.data")
    assert re.search(rb"JS:\*checksum", parsed_by_hotspot(run, "jit.data")[1])
    for tool in (perf, lambda *words: run("perf", *words)):
        rows = tool("report", "-i", "jit.data", "--stdio", "--no-children", "-g", "none", "--sort",
                    "dso,sym", "-q").stdout
        dso, name = re.match(r"\s*[\d.]+% +(jitted-\S+) +\[\.\] (JS:\*checksum \S+)", rows).groups()
        listing = tool("annotate", "-i", "jit.data", "--stdio", "-l", "-d", dso, name).stdout
        assert "sum = (sum * 31 + i) | 0" in listing


def test_0x(run, node_modules, tmp_path):
    run("node", node_modules / "0x/cmd.js", "--kernel-tracing", "-D", "out", "busy.js")
    stacks, = (tmp_path / "out").glob("stacks.*.out")
    assert "checksum" in stacks.read_text()
    assert re.search(r'"name":"\*checksum ', (tmp_path / "out/flamegraph.html").read_text())


@pytest.mark.parametrize("command", ["script", "export --format folded -o -",
                                     "export --format pprof -o -"])
def test_speedscope(run, node_modules, busy, tmp_path, require, command):
    require(Chromium.is_installed(), "needs chromium and chromedriver")
    run("perf", "record", "-e", "cpu-clock:u", "-g", *busy)
    profile = base64.b64encode(run("perf", *command.split(), text=False).stdout).decode()
    # As its own command hands a file to the page.
    (tmp_path / "profile.js").write_text(f'speedscope.loadFileFromBase64("profile", "{profile}")')
    page = (node_modules / "speedscope/dist/release/index.html").as_uri()
    address = json.dumps(f"{page}#localProfilePath={tmp_path}/profile.js")
    (tmp_path / "start.html").write_text(f"<script>window.location = {address}</script>")
    with closing(Chromium(tmp_path / "browser")) as browser:
        browser.visit(tmp_path / "start.html")
        # That key opens the table of functions, once the profile has been loaded.
        wait_until(lambda: browser.press("3") or "main" in browser.texts("td"), 20)
