"""What all commands share: help, suggestions, colours, the pager and closed pipes."""

import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from support import usage
from support.tmux import Tmux
from support.tool import Tool

COLORED = re.compile(r"\033\[(3[12])m *([-+\d.]+)%?\033\[m")
RED, GREEN = "31", "32"


@pytest.fixture(scope="module")
def recorded(kvmprof_path, compile_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    Tool(kvmprof_path, folder)("record", "-e", "cpu-clock:u", "-g", compile_program("known_calls"))
    return folder / "perf.data"


@pytest.fixture
def recording(recorded, tmp_path):
    return shutil.copy(recorded, tmp_path)


@pytest.fixture
def tmux(tmp_path, require):
    require(shutil.which("less"), "less is not installed; run tools/setup")
    with Tmux(tmp_path, width=200) as terminal:
        yield terminal


def test_version(kvmprof):
    assert re.fullmatch(r"kvmprof \d+\.\d+\.\d+\n", kvmprof("--version").stdout)


def test_every_command_has_examples_that_parse(kvmprof):
    commands = usage.commands(kvmprof)
    assert ["guest", "list"] in commands
    names = {word for command in commands for word in command} | {"stat"}
    for command in [[], *commands]:
        examples = usage.section(kvmprof("help", *command).stdout, "Examples")
        assert any(" ".join(["kvmprof", *command]) in example for example in examples), command
        for call in re.findall(r"\bkvmprof ([^|>;&#\n]*)", "\n".join(examples)):
            # With --help behind the command's name, all options are parsed and nothing is run.
            words = shlex.split(call)
            own = words[:words.index("--")] if "--" in words else words
            end = 1 + max(at for at, word in enumerate(own)
                          if word in names and not (at > 0 and own[at - 1].startswith("-")))
            assert kvmprof(*words[:end], "--help", *words[end:]).stdout.startswith("Usage:"), call


def test_help_for_a_group(kvmprof):
    text = kvmprof("guest", "--help").stdout
    assert "guest kallsyms" in text and "exits" not in text
    assert kvmprof("help", "guest").stdout == text


@pytest.mark.parametrize("typed, meant", [
    ("reprot", "'report'"), ("anotate", "'annotate'"), ("tpo", "'top'"),
    ("rec", "'record'"), ("gest list", "'guest'"), ("kallsyms", "'guest kallsyms'"),
    ("guest lsit", "'list'"), ("exits re", "'record' or 'report'"), ("kvm reprot", "'report'"),
    ("report --stido", "'--stdio'"), ("report --no-chidlren", "'--no-children'"),
    ("record --frequ=9", "'--freq'"), ("--verison", "'--version'"),
    ("frobnicate", None), ("guest", None), ("report --xyz", None),
])
def test_suggestions(kvmprof, typed, meant):
    suggestion = re.search(r"did you mean (.*)\?", kvmprof(*typed.split(), status=2).stderr)
    assert (suggestion and suggestion[1]) == meant


@pytest.mark.parametrize("command", [
    "report", "annotate", "diff perf.data perf.data", "report -n -g fractal", "report --hierarchy"])
def test_colors_change_nothing_else(kvmprof, recording, command):
    plain = kvmprof(*command.split()).stdout
    colored = kvmprof(*command.split(), "--color", env={"NO_COLOR": "1"}).stdout
    assert "\033" not in plain and re.sub(r"\033\[\d*m", "", colored) == plain
    shares = COLORED.findall(colored)
    assert RED in dict(shares)
    for color, share in shares:
        assert abs(float(share)) >= 5 if color == RED else 0.5 <= abs(float(share)) <= 5
    assert kvmprof("--color=always", *command.split()).stdout == colored


def test_colors_are_those_of_perf(kvmprof, perf, recording):
    arguments = ("report", "--stdio", "--stdio-color", "always", "--no-children", "-g", "none")
    ours, perfs = (sorted(COLORED.findall(tool(*arguments).stdout)) for tool in (kvmprof, perf))
    assert ours and ours == perfs


@pytest.mark.parametrize("settings, option, has_color", [
    ("", "", True), ("", "--no-pager", True), ("", "--color=never", False),
    ("NO_COLOR=1", "", False), ("TERM=dumb", "", False), ("NO_COLOR=1", "--color", True)])
def test_colors_on_a_terminal(kvmprof_path, recording, tmux, settings, option, has_color):
    tmux.shell(f"{settings} {kvmprof_path} report --stdio -q -g none -s comm {option}")
    assert tmux.wait_for_exit() == 0
    assert "100.00%" in tmux.screen()
    assert (f"\033[{RED}m" in tmux.screen(styles=True)) == has_color


def wait_for_less(tmux):
    return tmux.wait_until(lambda screen: screen.rstrip().endswith("\n:"))


@pytest.mark.parametrize("command", ["script", "report --help", "--help"])
def test_quitting_the_pager_is_silent(kvmprof_path, recording, tmux, command):
    tmux.shell(f"{kvmprof_path} {command}")
    wait_for_less(tmux)
    tmux.press("q")
    assert tmux.wait_for_exit() == 0
    assert "kvmprof:" not in tmux.screen()


def test_ctrl_c_is_for_the_pager(kvmprof_path, recording, tmux):
    tmux.shell(f"stty -g > before; {kvmprof_path} script; stty -g | cmp - before")
    wait_for_less(tmux)
    tmux.press("C-c")
    # less may drop a key that comes with the signal.
    assert "status=" not in tmux.wait_until(lambda screen: "(END)" in screen or tmux.press("G"))
    tmux.press("q")
    assert tmux.wait_for_exit() == 0


def test_notes_follow_the_pager(kvmprof, kvmprof_path, recording, tmux):
    os.truncate(recording, os.path.getsize(recording) - 3)
    note = kvmprof("annotate").stderr.splitlines()[0]
    tmux.shell(f"{kvmprof_path} annotate --stdio")
    assert note not in wait_for_less(tmux)
    tmux.press("q")
    assert tmux.wait_for_exit() == 0
    assert note in tmux.screen().splitlines()


@pytest.mark.parametrize("line, shown", [
    ("PAGER='sed s/^/A:/' {} evlist", "A:cpu-clock"),
    ("PAGER=false PERF_PAGER='sed s/^/B:/' {} kvm -i perf.data buildid-list", "B:"),
    ("PAGER='echo $LESS; cat' {} evlist", "FRSX"),
    ("LESS=i PAGER='echo $LESS.; cat' {} evlist", "i.\n"),
    ("PAGER=no-such-pager {} evlist", "cpu-clock"),
    ("PATH=/nowhere {} evlist", "cpu-clock"),
    ("PAGER=false PERF_PAGER= {} evlist", "cpu-clock"),
    ("PAGER=false {} --no-pager evlist", "cpu-clock"),
    ("PAGER=false {} evlist --no-pager", "cpu-clock"),
    ("PAGER='sed s/^/C:/' {} export", "C:"),
    ("PAGER=false {} --no-pager export", "known_calls;"),
    ("PAGER=false {} export --no-pager", "known_calls;"),
    ("PAGER=false {} record -q -e cpu-clock:u echo printed", "printed"),
])
def test_choice_of_pager(kvmprof_path, recording, tmux, line, shown):
    tmux.shell(line.format(kvmprof_path))
    assert tmux.wait_for_exit() == 0
    assert f"\n{shown}" in f"\n{tmux.screen()}"


def test_failure_starts_no_pager(kvmprof_path, tmux, tmp_path):
    tmux.shell(f"PAGER='touch started' {kvmprof_path} script -i absent")
    assert tmux.wait_for_exit() == 1
    assert "absent" in tmux.screen() and not (tmp_path / "started").exists()


@pytest.mark.parametrize("disposition", [signal.SIG_DFL, signal.SIG_IGN], ids=["dies", "ignored"])
@pytest.mark.parametrize("command", [
    "--help", "report", "script", "annotate", "diff perf.data perf.data", "list sw", "evlist",
    "buildid-list", "guest list", "export", "record -e cpu-clock:u -o - sleep 60",
    "top -e cpu-clock:u -d 0.1 -p {pid}"])
def test_closed_pipe_is_silent(kvmprof, recording, command, disposition):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    with open(writing_end) as pipe:
        result = kvmprof(*command.format(pid=os.getpid()).split(), stdout=pipe, status=None,
                         preexec_fn=lambda: signal.signal(signal.SIGPIPE, disposition))
    assert result.returncode in (-signal.SIGPIPE, 128 + signal.SIGPIPE), result.stderr
    assert not re.search("pipe|write", result.stderr)


def test_kvm_hands_its_guest_options_to_commands_that_lack_them(kvmprof, tmp_path):
    root = ["kvm", "--host", "--guestroot", tmp_path]
    kvmprof(*root, "record", "-e", "cpu-clock:u", "--", "true")
    assert (tmp_path / "perf.data.kvm").exists()
    report = ["stat", "report", "-i", Path(__file__).parents[1] / "data/format-1/exits.data"]
    assert kvmprof(*root, *report).stdout == kvmprof("kvm", *report).stdout


@pytest.mark.parametrize("command", [["record"], ["exits", "record"], ["top"], ["guest", "list"]])
def test_a_comma_parts_the_names_of_vms(kvmprof, command):
    result = kvmprof(*command, "--vm", "no-such-vm,nor-this", status=1)
    assert "no VM matches 'no-such-vm'" in result.stderr
