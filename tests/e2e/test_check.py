"""`check` against what `record` then does. The lab tries the commands that it prints."""

import resource
from pathlib import Path

import pytest

from support.check import abilities

NAMES = ["programs", "counters", "kernel", "kernel-names", "cpus", "tracepoints", "buffers", "kvm",
         "ptrace", "vms", "memslots", "overcommit", "guest-cycles"]


def without_locked_memory():
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))


@pytest.mark.parametrize("user, limit", [
    (None, None), ("nobody", None), ("nobody", without_locked_memory)])
def test_answers_agree_with_record(kvmprof, tracefs, user, limit):
    checked = kvmprof("check", user=user, preexec_fn=limit, status=None)
    found = abilities(checked.stdout)
    assert list(found)[:len(NAMES)] == NAMES
    assert checked.returncode == any(ability.answer == "no" for ability in found.values())
    assert not any(ability.commands for ability in found.values() if ability.answer != "no")

    def records(*options, unless="cannot"):
        done = kvmprof("record", "-N", "-o", "/dev/null", *options, "true", user=user,
                       preexec_fn=limit, status=None)
        return done.returncode == 0 and unless not in done.stderr

    works = {"programs": records("-e", "cpu-clock:u"),
             "counters": records("-e", "cycles:u"),
             "kernel": records("-e", "cpu-clock:k"),
             "tracepoints": records("-e", "sched:sched_switch:k"),
             "buffers": records("-e", "cpu-clock:u", unless="using buffers of")}
    assert {name: found[name].answer == "yes" for name in works} == works


def test_only_what_is_asked_about_decides_the_status(kvmprof):
    found = abilities(kvmprof("check", user="nobody", status=1).stdout)
    for name in "overcommit", "vms", "memslots":
        checked = kvmprof("check", name, user="nobody", status=int(found[name].answer != "yes"))
        assert list(abilities(checked.stdout)) == [name]
    assert "kernel-names" in kvmprof("check", "kernal", status=2).stderr


def test_it_mounts_nothing(kvmprof, require):
    shell = type(kvmprof)(Path("unshare"), kvmprof.folder)
    require(shell("-m", "true", status=None).returncode == 0, "a mount namespace needs root")
    script = 'umount -a -l -t tracefs,debugfs; "$0" check; ! grep tracefs /proc/self/mounts'
    tracepoints = abilities(shell("-m", "sh", "-c", script, kvmprof.path).stdout)["tracepoints"]
    assert tracepoints.answer == "yes" and "will mount" in tracepoints.detail
