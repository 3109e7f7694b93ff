"""The commands that `check` prints grant what they promise."""

import pytest

from support.check import abilities

AS_NOBODY = "setpriv --reuid=nobody --regid=nogroup --clear-groups"
STRICT = {"perf_event_paranoid": 3, "kptr_restrict": 2, "yama.ptrace_scope": 1,
          "perf_event_mlock_kb": 516}
TRACEFS = "/sys/kernel/tracing"


def sysctl(name):
    return "/proc/sys/kernel/" + name.replace(".", "/")


@pytest.fixture
def strict(host):
    before = host.run(["cat", *map(sysctl, STRICT)]).stdout.split()
    mounted = host.run(f"umount {TRACEFS}", status=None).returncode == 0
    host.run("; ".join(f"echo {value} > {sysctl(name)}" for name, value in STRICT.items()))
    yield
    host.run("; ".join(f"echo {value} > {sysctl(name)}" for name, value in zip(STRICT, before)))
    host.run(f"mountpoint -q {TRACEFS} || mount -t tracefs tracefs {TRACEFS}; "
             f"mount -o remount,mode=700,gid=0 {TRACEFS}; {'' if mounted else f'umount {TRACEFS}'}")


def test_the_commands_grant_what_was_missing(host, strict):
    def check():
        return abilities(host.run(f"ulimit -l 0; {AS_NOBODY} kvmprof check", status=1).stdout)

    def grant(found, *names):
        for name in names:
            assert found[name].answer == "no" and found[name].commands, name
        host.run("set -e; " + "; ".join(
            command.removeprefix("sudo ") for name in names for command in found[name].commands))

    grant(check(), "programs", "kernel", "kernel-names")
    found = check()
    assert {found[name].answer for name in ("programs", "kernel", "kernel-names")} == {"yes"}
    grant(found, "cpus", "tracepoints", "buffers", "ptrace")
    assert {name for name, found in check().items() if found.answer == "no"} == {"vms"}
    notes = host.run(f"ulimit -l 0; {AS_NOBODY} kvmprof record -N -o /dev/null -a "
                     "-e cpu-clock -e sched:sched_switch true").stderr
    assert "using buffers" not in notes and "kptr_restrict" not in notes


def test_root_may_record_each_vm(host, guests):
    found = abilities(host.run("kvmprof check").stdout)
    assert found["kvm"].answer == found["memslots"].answer == "yes"
    asked = abilities(host.run(f"kvmprof check --vm {guests[0].name}").stdout)
    assert list(asked) == [f"vm:{guests[0].pid}"]
    for guest in guests:
        assert found[f"vm:{guest.pid}"].answer == "yes"
        assert guest.name in found[f"vm:{guest.pid}"].detail
