"""What a release has offered to scripts. Nothing may leave these lists; a release adds to them."""

import os
from pathlib import Path

import pytest

from support import usage

FORMAT_1 = Path(__file__).parents[1] / "data/format-1"
PLAIN, EXITS = FORMAT_1 / "plain.data", FORMAT_1 / "exits.data"

KEYS = ("pid comm dso symbol sym parent cpu srcline srcfile time tid tgid vm vcpu guest_pid "
        "guest_tid")
FIGURES = ("overhead overhead_sys overhead_us overhead_guest_sys overhead_guest_us "
           "overhead_children sample period")
SCRIPT_FIELDS = ("vm vcpu comm pid tid guest_pid guest_tid cpu misc time period event trace addr "
                 "weight ip sym symoff dso srcline insnlen insn disasm")

# The opposite of an option that only confirms what kvmprof always does.
REFUSED = {"--no-timestamp"}

# A command line that ends in an option, and the words which that option takes.
CHOICES = [
    (["report", "-i", PLAIN, "--sort"], f"{KEYS} {FIGURES}"),
    (["report", "-i", PLAIN, "--fields"], f"{KEYS} {FIGURES}"),
    (["report", "-i", PLAIN, "--percentage"], "absolute relative"),
    (["report", "-i", PLAIN, "--unwinder"], "builtin libunwind"),
    (["report", "-i", PLAIN, "-g"], "graph fractal flat folded none caller callee address"),
    (["diff", PLAIN, PLAIN, "--sort"], KEYS.replace(" time", "")),
    (["diff", PLAIN, PLAIN, "--compute"], "delta delta-abs ratio wdiff:1,2"),
    (["export", "-i", PLAIN, "-o", "out", "--format"], "flamegraph folded pprof firefox"),
    (["exits", "report", "-i", EXITS, "--sort"], "reason vm vcpu msr sym symbol"),
    (["exits", "report", "--help", "--sort"], "port address"),
    (["exits", "report", "--help", "--event"], "vmexit mmio ioport msr"),
    (["exits", "report", "-i", EXITS, "--key"], "sample time total min_t mean_t max_t"),
    (["script", "--help", "--fields"], SCRIPT_FIELDS),
    (["record", "--help", "--guest-unwind"], "auto orc fp scan"),
    (["record", "--help", "--call-graph"], "fp fp,16 fp,defer dwarf dwarf,4096"),
]


def released_options():
    commands = {}
    for line in (FORMAT_1.parent / "released/options.txt").read_text().splitlines():
        if line.startswith("kvmprof"):
            forms = commands[line] = []
        elif not line.startswith("#"):
            forms.append(line.split())
    return commands


@pytest.mark.parametrize("command, released", released_options().items())
def test_commands_keep_their_options(kvmprof, command, released):
    words = command.split()[1:]
    offered = {(name, form.split()[1])
               for form in usage.option_forms(kvmprof(*words, "--help").stdout)
               for name in form.split()[0].split(",")}
    for names, kind in released:
        for name in names.split(","):
            assert (name, kind) in offered
            if kind != "required":
                kvmprof(*words, "--help", name)
            if kind == "flag" and name.startswith("--"):
                opposite = "--" + name[5:] if name.startswith("--no-") else "--no-" + name[2:]
                if opposite not in REFUSED:
                    kvmprof(*words, opposite, "--help")


@pytest.mark.parametrize("words, choices", CHOICES, ids=lambda value: str(value[-1]))
def test_options_keep_their_choices(kvmprof, words, choices):
    for choice in choices.split():
        kvmprof(*words, choice, text=False)
    kvmprof(*words, "no-such-choice", status=2)


@pytest.mark.parametrize("words", ["report --guest-", "script --guest-c", "top --guest-t",
                                   "report --group- 0", "report --no-gr", "report --so sym",
                                   "report --percent- 1", "annotate --so", "annotate --stdio-",
                                   "top --k", "top --cou 1", "script --dem", "diff --unw builtin"])
def test_newer_options_take_no_abbreviation_away(kvmprof, words):
    kvmprof(*words.split(), "--help")


def test_kvm_keeps_its_subcommands(kvmprof):
    for words in ("record", "report", "top", "diff", "buildid-list", "rec", "stat record",
                  "stat report", "stat live"):
        kvmprof("kvm", *words.split(), "--help")


def test_exit_statuses(kvmprof):
    kvmprof("version")
    kvmprof("help", "report")
    kvmprof("report", "-i", "missing.data", status=1)
    for wrong in ([], ["no-such-command"], ["guest"], ["report", "--no-such"], ["report", "-i"]):
        kvmprof(*wrong, status=2)
    kvmprof("record", "-e", "cpu-clock:u", "--", "sh", "-c", "exit 7", status=7)


def test_a_reader_that_went_away_gives_the_status_of_sigpipe(kvmprof):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        result = kvmprof("script", "-i", PLAIN, stdout=pipe, status=None)
    assert result.returncode in (141, -13)
