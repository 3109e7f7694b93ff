"""Options that come twice, or as wrappers write them."""

import re
from pathlib import Path

import pytest

FORMAT_1 = Path(__file__).parents[1] / "data/format-1"
RECORD = "record -N -e cpu-clock:u"


@pytest.fixture(autouse=True)
def files(tmp_path):
    for name, recording in dict(a="plain", b="exits").items():
        (tmp_path / name).symlink_to(FORMAT_1 / f"{recording}.data")


def ignored(stderr):
    return re.findall(r"'(.*)' is ignored", stderr)


@pytest.mark.parametrize("line, dropped", [
    ("report [-i b] -i a", "-i b"),
    ("script [--inp=b] -ia", "--input b"),
    ("evlist -i a [-i b] -i a", "-i b"),
    ("exits report -i b [-k time] --key total", "-k time"),
    ("report -i a [--pid 1] --pid 2", "--pid 1"),
    ("report -i a [-g flat] -g graph,callee", "-g flat"),
    ("script -i a [-F +cpu] -F comm", "-F +cpu"),
    ("script -i a [-F sw:tid] -F comm", "-F sw:tid"),
    ("diff a a [-s dso] -s comm", "-s dso"),
    ("[--buildid-dir x] --buildid-dir y evlist -i a", "--buildid-dir x"),
    ("[--color=always] report -i a --stdio-color never", "--color always"),
    ("kvm [-i b] report -i a", "-i b"),
    ("kvm [-o b] -i a report", "-o b"),
    ("kvm [--guestmount x] report -i a --guestmount=", "--guestmount x"),
    ("kvm [-i b] diff a a", "b"),
])
def test_the_last_value_holds_and_a_note_names_the_other(kvmprof, line, dropped):
    twice = kvmprof(*re.sub(r"[][]", "", line).split())
    once = kvmprof(*re.sub(r"\[.*\]", "", line).split())
    assert twice.stdout == once.stdout
    assert (ignored(twice.stderr), ignored(once.stderr)) == ([dropped], [])


@pytest.mark.parametrize("line", [
    "kvm -i a report -i a", "report -i a -c x -c y -d x -d y -S x -S y --side guest --side vmm",
    "report -i a -g flat -g callee -g 2", "script -i a -F comm -F +tid -F hw:pid",
    "diff a a -s dso -s +comm", "--color report -i a --color=always",
    f"{RECORD} -e task-clock:u --aio=1 --aio=2 true"])
def test_values_that_agree_or_add_up_get_no_note(kvmprof, line):
    assert ignored(kvmprof(*line.split()).stderr) == []


def test_a_recording_goes_to_the_last_output(kvmprof, tmp_path):
    notes = kvmprof(*f"kvm --host -o x {RECORD} -o y -F 50 -F 60 true".split()).stderr
    assert ignored(notes) == ["-o x", "-F 50"]
    assert not (tmp_path / "x").exists() and "sample_freq=60" in kvmprof("evlist", "-Fiy").stdout
    assert kvmprof(*f"{RECORD} -q -F 50 -F 60 true".split()).stderr == ""


@pytest.mark.parametrize("line", ["script a", "archive a b", "annotate -i a -s x y", "why -i a x y",
                                  "guest ps x y", "kvm buildid-list -i a b"])
def test_extra_operands_are_refused(kvmprof, line):
    kvmprof(*line.split(), status=2)


def test_numbers_may_begin_with_blanks(kvmprof, perf, tmp_path):
    kvmprof(*RECORD.split(), "-F 99", "-m 16", "-D +0", "--call-graph=dwarf, 4096", "-z 2", "--aio",
            "-o 7", "true")
    attr = perf("evlist", "-v", "-i", tmp_path / " 7").stdout
    assert "sample_freq }: 99," in attr and "sample_stack_user: 4096" in attr
    assert "-F: '9 9'" in kvmprof("record", "-F 9 9", "true", status=2).stderr
