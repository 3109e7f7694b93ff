"""`kvmprof list` against `perf list`."""

import os
import re

import pytest


def rows(output, label):
    return sorted(line for line in output.stdout.splitlines() if line.endswith(f"[{label}]"))


def test_software_events_are_perfs(kvmprof, perf):
    ours, theirs = kvmprof("list", "sw").stdout, perf("list", "sw")
    assert "cpu-clock" in ours
    if perf.is_the_model:
        assert ours.splitlines() == rows(theirs, "Software event")
    else:  # each alias has a row, and each row a description
        names = set(re.findall(r"(?m)^  (\S+)\n +\[[^:]*Unit:\s+software", theirs.stdout))
        assert set(ours.replace("[Software event]", "").split()) - {"OR"} == names


@pytest.mark.parametrize("category, label", [("hw", "Hardware event"),
                                             ("cache", "Hardware cache event")])
def test_hardware_events_are_those_that_perf_can_open(kvmprof, perf, require, category, label):
    require(not os.path.exists("/sys/devices/cpu_atom"), "perf's layout differs on hybrid CPUs",
            optional=True)
    assert rows(kvmprof("list", category), label) == rows(perf("list", category), label)


@pytest.mark.parametrize("glob", ["sched:*wak*", "*:sys_enter_open*", "clock"])
def test_globs_match_as_in_perf(kvmprof, perf, tracefs, glob):
    expected = rows(perf("list", glob), "Tracepoint event")
    assert expected
    assert rows(kvmprof("list", glob), "Tracepoint event") == expected


def test_every_tracepoint_is_listed(kvmprof, tracefs):
    expected = {f"{path.parent.parent.name}:{path.parent.name}"
                for path in tracefs.glob("events/*/*/id")}
    assert set(kvmprof("list", "--raw-dump", "tracepoint").stdout.split()) == expected


def test_an_alias_matches_too(kvmprof):
    assert "context-switches OR cs " in kvmprof("list", "cs").stdout


def test_no_match_is_said_on_stderr(kvmprof):
    output = kvmprof("list", "no-such-event")
    assert output.stdout == ""
    assert "no event of this machine matches 'no-such-event'" in output.stderr


def test_closed_tracefs_gets_the_remedy(kvmprof, tracefs, require):
    require(os.geteuid() == 0 and not tracefs.stat().st_mode & 0o001,
            "needs a user to whom tracefs is closed", optional=True)
    assert "sudo mount -o remount" in kvmprof("list", "tracepoint", user="nobody", status=1).stderr
    everything = kvmprof("list", user="nobody")
    assert "sudo mount -o remount" in everything.stderr
    assert "Tracepoint" not in everything.stdout
