"""Who took a vCPU's CPU, and which device it used, against what the host and the guest count."""

import re

import pytest

from support.contention import (RIVAL, busy_host_process, busy_neighbour, cpu_quota,
                                serial_hammer)
from support.exits import exit_rows, steal_rows, vcpu_rows


def record_between_looks(host, path, look, *options):
    """Returns by how much each number that `look` prints has grown during the recording."""
    numbers = host.run(["kvmprof", "exits", "record", "-o", path, *options, "--", "sh", "-c",
                        f"{look}; sleep 3; {look}"]).stdout.split()
    half = len(numbers) // 2
    return [int(late) - int(early) for early, late in zip(numbers[:half], numbers[half:])]


def vcpu_schedstat(guest):
    tid = guest.qmp("query-cpus-fast")[0]["thread-id"]
    return f"/proc/{guest.pid}/task/{tid}/schedstat"


def guests_own_ticks(guest):
    """Its steal, and all of its time."""
    ticks = [int(word) for word in guest.run("head -1 /proc/stat").stdout.split()[1:9]]
    return ticks[7], sum(ticks)


def shares(text):
    return {(row["By"], row["Name"]): row["Time%"] for row in steal_rows(text)}


def test_a_neighbour_and_a_host_process(host, guests, kvmprof):
    """The vCPU can always run, so it waits through all the time that the others have."""
    guest, neighbour = guests
    path = host.shared / "neighbour.data"
    with busy_neighbour(guest, neighbour), busy_host_process(host) as rival:
        threads = " ".join(f"/proc/{neighbour.pid}/task/{vcpu['thread-id']}/schedstat"
                           for vcpu in neighbour.qmp("query-cpus-fast"))
        look = f"cut -d' ' -f1,2 {vcpu_schedstat(guest)} /proc/{rival.pid}/schedstat {threads}"
        before = guests_own_ticks(guest)
        ran, waited, rivals, _, *neighbours = record_between_looks(host, path, look, "--vm=stock")
        after = guests_own_ticks(guest)
    text = kvmprof("exits", "report", "-i", path, "--steal").stdout
    print(text)
    (vm, _), = vcpus = vcpu_rows(text)
    steal = vcpus[vm, 0]["Steal"]
    assert vm == "stock" and steal == pytest.approx(100 * waited / (ran + waited), abs=8)
    # The guest's count includes the recorder's start, which takes the CPU too.
    assert steal == pytest.approx(100 * (after[0] - before[0]) / (after[1] - before[1]), abs=20)
    taken = shares(text)
    assert set(list(taken)[:2]) == {("vm", "newer"), ("process", RIVAL)}
    assert taken["process", RIVAL] == pytest.approx(100 * rivals / (ran + waited), abs=8)
    assert taken["vm", "newer"] == pytest.approx(
        100 * sum(neighbours[::2]) / (ran + waited), abs=8)
    assert sum(taken.values()) == pytest.approx(steal, abs=0.5)
    assert taken.get(("unknown", "-"), 0) < 2
    assert "sched_switch" not in kvmprof("script", "-i", path, "-F", "event").stdout


def test_a_quota_is_not_blamed_on_what_ran_meanwhile(host, guests, kvmprof):
    guest = guests[0]
    path = host.shared / "quota.data"
    with guest.working(), busy_host_process(host), cpu_quota(guest, 15) as cgroup:
        look = (f"cut -d' ' -f1,2 {vcpu_schedstat(guest)}; "
                f"sed -n 's/^throttled_usec//p' {cgroup}/cpu.stat")
        ran, waited, throttled = record_between_looks(host, path, look)
    text = kvmprof("exits", "report", "-i", path, "--steal", "--vm", "stock").stdout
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


@pytest.mark.parametrize("which", [0, 1])
def test_a_hammered_serial_port(host, guests, kvmprof, perf, which):
    guest = guests[which]
    path = host.shared / f"serial-{guest.name}.data"
    stop = host.shared / f"serial-{guest.name}.stop"
    started = stop.with_suffix(".started")
    with serial_hammer(guest):
        job = host.spawn(["kvmprof", "exits", "record", "--vm", guest.name, "--guest-tasks", "-o",
                          path, "--", "sh", "-c",
                          f"touch {started}; sleep 2; until [ -e {stop} ]; do sleep 0.2; done"])
        try:
            host.run(f"until [ -e {started} -o -e {job.folder}/status ]; do sleep 0.2; done")
            # The answers go through a virtio device.
            trees = {"Port": guest.run("cat /proc/ioports").stdout,
                     "Address": guest.run("cat /proc/iomem").stdout}
        finally:
            stop.touch()
            job.wait()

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
    comms = {row["Comm"] for row in exit_rows(report("--sort", "device,comm"))
             if row["Device"] == "serial"}
    assert "-" in comms and any(comm == "dd" or comm.startswith("swapper/") for comm in comms)
    assert "kvm:kvm_exit" in perf("script", "-f", "-i", path, "-F", "event").stdout
