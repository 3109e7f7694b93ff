"""Who took a vCPU's CPU, and which device it used, against what the host and the guest count."""

import re

import pytest

from support.contention import (RIVAL, busy_host_process, busy_neighbour, cpu_quota,
                                serial_hammer)
from support.exits import exit_rows, steal_rows, vcpu_rows
from support.lab_recording import recording_into
from support.vmms import wait_until


def record_between_looks(host, path, files, *options):
    """Returns the span between two looks, for --time, and how much each number in `files` grew."""
    look = f"cat /proc/uptime {' '.join(files)}"
    text = host.run(["kvmprof", "exits", "record", "-N", "-o", path, *options, "--", "sh", "-c",
                     f"{look}; echo =; sleep 3; {look}"]).stdout
    early, late = (re.findall(r"(?m)(?:^|(?<= ))[\d.]+", half) for half in text.split("="))
    grown = [int(second) - int(first) for first, second in zip(early[2:], late[2:], strict=True)]
    return f"{early[0]},{late[0]}", grown


def vcpu_schedstat(guest, vcpu=0):
    tid = guest.qmp("query-cpus-fast")[vcpu]["thread-id"]
    return f"/proc/{guest.pid}/task/{tid}/schedstat"


def guests_own_ticks(guest):
    """Its steal, and its uptime. The other columns miss each tick that came after much steal."""
    uptime, _, _, *ticks = guest.run("cat /proc/uptime; head -1 /proc/stat").stdout.split()
    return int(ticks[7]), 100 * float(uptime)


def shares(text):
    return {(row["By"], row["Name"]): row["Time%"] for row in steal_rows(text)}


def test_a_neighbour_and_a_host_process(host, guests, kvmprof):
    """The vCPU can always run, so it waits through all the time that the others have."""
    guest, neighbour = guests
    path = host.shared / "neighbour.data"
    with busy_neighbour(guest, neighbour), busy_host_process(host) as rival:
        files = [vcpu_schedstat(guest), f"/proc/{rival.pid}/schedstat",
                 vcpu_schedstat(neighbour, 0), vcpu_schedstat(neighbour, 1)]
        before = guests_own_ticks(guest)
        span, grown = record_between_looks(host, path, files, "--vm=stock")
        after = guests_own_ticks(guest)
    ran, waited, _, rivals, _, _, *neighbours = grown
    text = kvmprof("exits", "report", "-i", path, "--steal", "--time", span).stdout
    print(text)
    (vm, _), = vcpus = vcpu_rows(text)
    steal = vcpus[vm, 0]["Steal"]
    assert vm == "stock" and steal == pytest.approx(100 * waited / (ran + waited), abs=8)
    print(before, after)
    # The guest's count includes the recorder's start, which takes the CPU too.
    assert steal == pytest.approx(100 * (after[0] - before[0]) / (after[1] - before[1]), abs=20)
    taken = shares(text)
    assert min(taken["vm", "newer"], taken["process", RIVAL]) > 12
    assert taken["process", RIVAL] == pytest.approx(100 * rivals / (ran + waited), abs=8)
    assert taken["vm", "newer"] == pytest.approx(
        100 * sum(neighbours[::3]) / (ran + waited), abs=8)
    assert sum(taken.values()) == pytest.approx(steal, abs=0.5)
    assert taken.get(("unknown", "-"), 0) < 2
    assert "sched_switch" not in kvmprof("script", "-i", path, "-F", "event").stdout


def test_a_quota_is_not_blamed_on_what_ran_meanwhile(host, guests, kvmprof):
    guest = guests[0]
    path = host.shared / "quota.data"
    with guest.working(), busy_host_process(host), cpu_quota(guest, 15) as cgroup:
        keys = [line.split()[0] for line in host.run(f"cat {cgroup}/cpu.stat").stdout.splitlines()]
        span, (ran, waited, _, *counts) = record_between_looks(
            host, path, [vcpu_schedstat(guest), f"{cgroup}/cpu.stat"])
    throttled = dict(zip(keys, counts, strict=True))["throttled_usec"]
    text = kvmprof("exits", "report", "-i", path, "--steal", "--vm=stock", "--time", span).stdout
    print(text)
    assert vcpu_rows(text)["stock", 0]["Steal"] == pytest.approx(
        100 * waited / (ran + waited), abs=8)
    taken = shares(text)
    assert next(iter(taken)) == ("quota", "/limited")
    assert taken["quota", "/limited"] == pytest.approx(1e5 * throttled / (ran + waited), abs=12)
    assert "the cgroup /limited allows 15% of a CPU" in text


def names_in(tree, address):
    """Of the lines of /proc/ioports or /proc/iomem that hold it, but for the buses."""
    entries = re.findall(r"(?m)^ *(\w+)-(\w+) : (?!PCI Bus |Reserved)(.*)$", tree)
    return "/".join(name for first, last, name in entries
                    if int(first, 16) <= address <= int(last, 16))


def test_a_hammered_serial_port(host, guests, kvmprof, installed_perf):
    guest = guests[0]
    path = host.shared / "serial.data"

    def serial_exits(status=0):
        """Their number, by the task that is named for them."""
        text = kvmprof("exits", "report", "-i", path, "--sort", "device,comm", status=status).stdout
        rows = exit_rows(text) if " serial " in text else []
        return {row["Comm"]: int(row["Count"]) for row in rows if row["Device"] == "serial"}

    def shows_the_hammer(counts):
        return sum(counts.values()) >= 1000 and any(
            comm == "dd" or comm.startswith("swapper/") for comm in counts)

    # The hammer starts last. A vCPU is traced from when it is seen in KVM_RUN, and a hammered one
    # is mostly in its VMM.
    with recording_into(host, path, "exits", "record", "--vm", guest.name, "--guest-tasks", "-N"):
        # The answers go through a virtio device.
        trees = {"Port": guest.run("cat /proc/ioports").stdout,
                 "Address": guest.run("cat /proc/iomem").stdout}
        with serial_hammer(guest):
            wait_until(lambda: shows_the_hammer(serial_exits(status=None)))

    def report(*options):
        text = kvmprof("exits", "report", "-i", path, *options).stdout
        print(text)
        return text

    for heading, tree in trees.items():
        rows = exit_rows(report("--sort", f"{heading.lower()},device"))
        named = {(row["Device"], names_in(tree, int(row[heading].split(":")[0], 16)))
                 for row in rows if row[heading] != "-" and not row["Device"].startswith("APIC")}
        assert all(ours == its_own for ours, its_own in named if its_own)
        assert any(re.search("serial|/virtio-pci", ours) for ours, _ in named)

    text = report("--sort", "device", "--split", "--exclude-steal", "-k", "total")
    dearest, *others = exit_rows(text)
    assert dearest["Device"] == "serial" and dearest["VMM"] > 50
    # KVM has its own timer, and the holds are nobody's work.
    assert [row["VMM"] < 10 for row in others if row["Device"] == "TSC_DEADLINE"] == [True]
    assert any(row["Held"] > 0 for row in vcpu_rows(text).values())
    counts = serial_exits()
    assert "-" in counts and shows_the_hammer(counts), counts
    assert "kvm:kvm_exit" in installed_perf("script", "-f", "-i", path, "-F", "event").stdout
