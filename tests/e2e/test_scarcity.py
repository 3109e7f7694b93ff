"""Under any limit, a command gives its usual output, or says what it lacked."""

import os
import re
import resource
import subprocess
from pathlib import Path

import pytest

from support.recording import limit
from support.tmux import Tmux
from support.tool import Tool

EXITS = Path(__file__).parents[1] / "data/format-1/exits.data"
MIB = 1 << 20
RECORD = "record -N -e cpu-clock:u -z --call-graph dwarf -m 64 -o new.data true"
COMMANDS = ["report --jobs 3 --sort sym,srcline", "script --jobs 3", "export -o out.pb.gz",
            f"exits report -i {EXITS}", RECORD]
NOT_LOADED = 127  # by the dynamic loader, before any code of kvmprof's runs


@pytest.fixture(scope="module")
def recorded(kvmprof_path, compile_program, tmp_path_factory):
    tool = Tool(kvmprof_path, tmp_path_factory.mktemp("scarcity"))
    tool(*"record -N -z -e cpu-clock:u -F 500 --call-graph dwarf".split(),
         compile_program("spinner", "-pthread", "-static", "-gz"), 40)
    return tool


@pytest.fixture
def tool(recorded):
    recorded.require_no_sanitizer("a sanitizer needs addresses, descriptors and threads of its own")
    return recorded


def sweep(tool, command, which, values, cause):
    """Goes up until the command has all that it needs. Gives how often it had not."""
    usual = tool(*command.split()).stdout
    lacked = 0
    for value in values:
        result = tool(*command.split(), preexec_fn=limit(which, value), status=None)
        told = (value, result.returncode, result.stderr)
        assert not list(tool.folder.glob("*.new*")), told
        if result.returncode == NOT_LOADED:
            continue
        if not re.search(cause, result.stderr):
            assert (result.returncode, result.stdout) == (0, usual), told
            return lacked
        assert result.returncode in (0, 1), told
        lacked += 1
    pytest.fail("no limit was enough")


@pytest.mark.parametrize("command", COMMANDS)
def test_few_descriptors(tool, command):
    values = range(4, 100 + 8 * os.cpu_count())
    assert sweep(tool, command, resource.RLIMIT_NOFILE, values, "open files") > 0


@pytest.mark.parametrize("command", COMMANDS)
def test_little_memory(tool, command):
    # With less than its segments, the kernel cannot even start the program.
    segments = subprocess.check_output(["size", tool.path]).split()[-3]
    values = (int((int(segments) + 4 * MIB) * 1.06 ** step) for step in range(120))
    assert sweep(tool, command, resource.RLIMIT_AS, values, "(?i)memory|allocat") > 0


@pytest.mark.parametrize("command", ["top --stdio -e cpu-clock:u -u nobody", RECORD, "check",
                                     f"exits report -i {EXITS.name}"])
def test_what_needs_a_thread_or_a_process_says_so(kvmprof, tmp_path, command):
    (tmp_path / EXITS.name).write_bytes(EXITS.read_bytes())
    result = kvmprof(*command.split(), user="nobody", preexec_fn=limit(resource.RLIMIT_NPROC, 1),
                     env={"LSAN_OPTIONS": "detect_leaks=0"}, status=1)
    assert re.search("cannot start .*: Resource temporarily unavailable", result.stderr)


@pytest.mark.parametrize("before", ["ulimit -n 4", "export PAGER='exit 2'"])
def test_text_is_shown_when_the_pager_cannot_start(tool, before):
    """A shell that cannot fork exits with 2."""
    with Tmux(tool.folder) as terminal:
        terminal.shell(f"({before}; exec {tool.path} evlist --help)")
        terminal.wait_for("status=0")
        assert "--trace-fields" in terminal.screen()
