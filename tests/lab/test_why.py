"""`why` names each staged cause, with the share that the guest or the host counts itself."""

import json
import re
import shlex
from typing import NamedTuple

import pytest

from support.contention import (RIVAL, busy_host_process, busy_neighbour, cpu_quota,
                                serial_hammer)
from support.waits import waiting_tasks


class Answer(NamedTuple):
    screen: str
    facts: dict
    details: list  # what each cause's command prints

    def cause(self, **wanted):
        """With its share of one CPU or task, and the output of its command."""
        found = [cause | {"share": cause["time_ns"] / self.facts["duration_ns"], "details": text}
                 for cause, text in zip(self.facts["causes"], self.details)
                 if wanted.items() <= cause.items()]
        assert len(found) == 1, self.screen
        return found[0]


@pytest.fixture
def explain(host, kvmprof, request):
    """Watches in the lab, and returns a function that reads the kept file from outside."""
    path = host.shared / f"{request.node.name}.data"

    def read(screen):
        print(screen)
        assert kvmprof("why", "-i", path).stdout == screen
        facts = json.loads(kvmprof("why", "-i", path, "--json").stdout)
        commands = [cause["command"] for cause in facts["causes"]]
        assert re.findall(r"(?m)^   \$ (.*)", screen) == commands[:5]
        return Answer(screen, facts, [kvmprof(*shlex.split(line)[1:]).stdout for line in commands])

    def watch(guest):
        screen = host.run(["kvmprof", "why", guest.name, "-d", "3", "-o", path]).stdout
        return lambda: read(screen)
    return watch


class Rate:
    """How fast some counters grow, over all of a run of `why`, its start and its end included."""

    def __init__(self, machine, look):
        self.read = lambda: [float(word) for word in machine.run(
            f"cut -d' ' -f1 /proc/uptime; {look}").stdout.split()]
        self.first = self.read()

    def per_second(self):
        time, *grown = (late - early for early, late in zip(self.first, self.read()))
        return [count / time for count in grown]


def test_a_healthy_idle_guest(host, guests):
    before = set(host.run("ls -A . /tmp").stdout.split())
    screen = host.run("kvmprof why newer -d 4").stdout
    print(screen)
    assert "\nNothing stands out.\n" in screen and "$ kvmprof" not in screen
    halted = re.findall(r"(?m)^ +[01] +\S+% +\S+% +(\S+)% ", screen)
    assert len(halted) == 2 and all(float(share) > 60 for share in halted)
    assert set(host.run("ls -A . /tmp").stdout.split()) == before


def test_a_paused_guest(host, guests):
    guests[0].qmp("stop")
    try:
        cause, = json.loads(host.run("kvmprof why stock -d 1 --json").stdout)["causes"]
    finally:
        guests[0].qmp("cont")
    assert (cause["kind"], cause["unseen_vcpus"]) == ("absence", 1) and cause["time_ns"] > 0.9e9


def test_a_throttled_disk_a_pipe_and_a_futex(guests, explain):
    guest = guests[0]
    started = guest.run("dd if=/dev/vda of=/dev/null iflag=direct bs=256k 2>&- & echo $!")
    reader = int(started.stdout)
    try:
        with waiting_tasks(guest, "pipe", "futex") as pid:
            reading = Rate(guest, "awk '{print $4 / 1000}' /sys/block/vda/stat")
            read = explain(guest)
            reading, = reading.per_second()
    finally:
        guest.run(f"kill {reader}")
    answer = read()
    disk = answer.cause(**{"for": "disk", "comm": "dd", "pid": reader, "state": "D"})
    assert answer.facts["causes"][0].get("for") == "disk" and disk["has_run"]
    assert disk["share"] == pytest.approx(reading, abs=0.25) and "blkdev_" in disk["details"]
    for kind, name, function in (("pipe_read", "pipe", "await_message"),
                                 ("futex", "futex", "await_turn")):
        wait = answer.cause(**{"for": kind, "comm": name, "pid": pid, "has_run": False})
        assert wait["share"] == pytest.approx(1, abs=0.2)
        assert function in wait["user_stack"] and function in wait["details"]
    assert sum(cause["kind"] == "wait" for cause in answer.facts["causes"]) == 3


def test_a_busy_neighbour_and_a_host_process(host, guests, explain):
    guest, neighbour = guests
    with busy_neighbour(guest, neighbour), busy_host_process(host) as rival:
        read = explain(guest)
    answer = read()
    steal = answer.cause(kind="steal")
    assert answer.facts["causes"][0]["kind"] == "steal"
    takers = {(taker["kind"], taker["name"], taker["pid"]): taker["time_ns"] / steal["time_ns"]
              for taker in steal["takers"][:2]}
    assert takers.keys() == {("vm", "newer", neighbour.pid), ("process", RIVAL, rival.pid)}
    # Three tasks that can always run share the CPU evenly.
    shared = answer.facts["duration_ns"] - answer.facts["taken_by_kvmprof_ns"]
    assert steal["time_ns"] / shared == pytest.approx(2 / 3, abs=0.15)
    assert all(share == pytest.approx(0.5, abs=0.2) for share in takers.values())
    assert "the VM newer" in answer.screen and RIVAL in steal["details"]
    code = answer.cause(kind="code", comm="guest_workload")
    assert re.fullmatch(r"\[[gu]\] \w+", hottest := code["functions"][0]["name"])
    assert hottest in code["details"]


def test_a_quota(host, guests, explain):
    guest = guests[0]
    with guest.working(), cpu_quota(guest, 20) as cgroup:
        throttled = Rate(host, f"sed -n 's/^throttled_usec//p' {cgroup}/cpu.stat")
        read = explain(guest)
        throttled, = throttled.per_second()
    answer = read()
    quota = answer.cause(kind="quota", cgroup="/limited", allowed_ns=20e6, period_ns=100e6)
    assert answer.facts["causes"][0]["kind"] == "quota"
    assert quota["share"] > 0.4 and quota["share"] == pytest.approx(throttled / 1e6, abs=0.3)
    assert "allows 20% of a CPU" in answer.screen and "/limited" in quota["details"]


def test_a_hammered_serial_port(guests, explain):
    with serial_hammer(guests[0]):
        read = explain(guests[0])
    answer = read()
    exits = answer.cause(kind="exits", device="serial")
    assert next(cause for cause in answer.facts["causes"]
                if cause["kind"] == "exits")["device"] == "serial"
    assert exits["vmm_ns"] > exits["time_ns"] / 2 and " serial " in exits["details"]
    assert "Exits for serial" in answer.screen
