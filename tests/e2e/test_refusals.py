"""What perf has and kvmprof will not is refused by name, with a reason and what to use."""

import re
from pathlib import Path

import pytest

from support import usage

PAGE = (Path(__file__).resolve().parents[2] / "docs/from-perf.md").read_text()
SHARED_COMMANDS = ["record", "report", "script", "top", "annotate", "diff", "list", "evlist",
                   "buildid-list", "kvm", "kvm stat report", "kvm stat live", "stat", "inject",
                   "buildid-cache"]


def rows_under(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [line.strip("| ").split(" | ") for line in section.splitlines() if line[:3] == "| `"]


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


def plain(text):
    return re.sub(r"[`'\s]", "", text).lower()


def listed_options(command):
    return {option for commands, options, *_ in rows_under("Refused options")
            if command in quoted(commands) for option in quoted(options)}


@pytest.fixture
def model(installed_perf, require):
    require(installed_perf.is_the_model, "the page is for perf 6.1", optional=True)
    return installed_perf


def help_of(perf, command):
    shown = perf(*command.split(), "-h", status=None)
    return shown.stdout + shown.stderr


@pytest.mark.parametrize("command", SHARED_COMMANDS)
def test_each_of_perfs_options_is_taken_or_listed(kvmprof, model, command):
    perfs = re.findall(r"(?m)^ {2,8}(?:(-\w)(?:, | |$))?(--\w[\w-]*)?", help_of(model, command))
    names = {name for pair in perfs for name in pair if name}
    ours = {name.replace("--no-", "--")
            for name in usage.options(kvmprof(*command.split(), "--help").stdout)}
    assert names
    assert {name for name in names if name.replace("--no-", "--") not in ours} == (
        names & listed_options(command))


@pytest.mark.parametrize("commands, options, reason, instead", rows_under("Refused options"),
                         ids=lambda cell: quoted(cell)[0] if cell[0] == "`" else "")
def test_listed_options_are_refused_as_the_page_says(kvmprof, commands, options, reason, instead):
    for command in quoted(commands):
        for option in quoted(options):
            told = kvmprof(*command.removeprefix("kvmprof").split(), option, status=2).stderr
            assert plain(f"there is no option {option}: {reason} {instead}") in plain(told)


def test_each_of_perfs_commands_is_there_or_refused_as_the_page_says(kvmprof, model):
    listed = {name: reason + instead for names, reason, instead in rows_under("Refused commands")
              for name in quoted(names)}
    for command in {*model("--list-cmds").stdout.split(), *listed} - {"help"}:
        told = kvmprof(command, "--help", status=2 if command in listed else 0).stderr
        assert plain(listed.get(command, "")) in plain(told)


@pytest.mark.parametrize("command, pattern", [
    ("report --sort", r"sort by key\(s\):([\w\s]+)\n +-"),
    ("script --fields", r"Fields: ([\w,-]+)")])
def test_each_of_perfs_keys_and_fields_is_taken_or_listed(kvmprof, model, command, pattern):
    name, option = command.split()
    words = re.findall(r"[\w-]+", re.search(pattern, help_of(model, name))[1])
    refused = {word for word in words
               if kvmprof(name, "--help", option, word, status=None).returncode != 0}
    assert words
    assert refused == {word for where, listed, *_ in rows_under("Refused values")
                       if command in quoted(where) for word in quoted(listed)}


@pytest.mark.parametrize("line, name, advice", [
    ("script -s x.py", "-s", "pipe 'kvmprof script"), ("script -Gsx.py", "-s", "Python"),
    ("script --dlfilter=x.so", "--dlfilter", "--comms"), ("script --dlfil x", "--dlfilter", "plug"),
    ("record --clang-path /bin/clang true", "--clang-path", "--filter"),
    ("report --gtk", "--gtk", "--tui"), ("kvm report --gtk", "--gtk", "--tui"),
    ("sched record", "'sched'", "--off-cpu"), ("help probe", "'probe'", "tracefs")])
def test_a_refusal_says_what_to_use(kvmprof, line, name, advice):
    result = kvmprof(*line.split(), status=2)
    assert name in result.stderr.splitlines()[0] and advice in result.stderr
    assert result.stdout == ""


def test_refused_options_are_neither_offered_nor_suggested(kvmprof):
    assert "dlfilter" not in kvmprof("script", "--help").stdout
    assert "dlfilter" not in kvmprof("script", "--dlfitler", status=2).stderr
