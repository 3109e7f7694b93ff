"""Takers, quotas, holds, devices and processes in `exits report`, on made-up recordings."""

import pytest

from support.exits import (CPUID, HLT, IO, MSR_WRITE, VMM, ExitRecording, exit_counts, exit_rows,
                           steal_rows, stolen_times, vcpu_rows)

INTERRUPT = 1
EINTR = 2**32 - 4


@pytest.fixture
def made():
    made = ExitRecording(scheduling=True, all_events=True)
    made.entry(0)
    return made


@pytest.fixture
def report(kvmprof, tmp_path, made):
    return lambda *options: kvmprof(
        "exits", "report", "-i", made.write(tmp_path / "made.data"), *options)


def preempt(made, time, *takers, cpu=0, vcpu=0):
    """Each taker is how long it runs, and the arguments of taken(). The exit takes no more."""
    made.exit(time, INTERRUPT, cpu, vcpu)
    made.switch_out(time, cpu, vcpu, preempted=True)
    for length, *who in takers:
        made.taken(time, *who, cpu=cpu, vcpu=vcpu)
        time += length
    made.switch_in(time, cpu, vcpu)
    made.entry(time, cpu, vcpu)


def test_takers_after_a_preemption_and_a_wakeup(made, report):
    preempt(made, 100, (300, "vm", "db", 7), (50, "kthread", "ksoftirqd/0", 14),
            (40, "vm", "web", VMM), (30, "process", "cc1", 8), (30, "process", "cc1", 9),
            (20, "process", "\x1b[2J", 10), (10, "kvmprof"))
    made.exit(600, HLT)
    made.switch_out(600)
    made.wakeup(900)
    made.taken(900, "idle")
    made.switch_in(905)
    made.switch_out(905, preempted=True)  # and nothing tells by whom
    made.switch_in(907)
    made.entry(1000)
    text = report("--steal").stdout
    assert [(row["Stolen"], row["Time%"], row["By"], row["Pid"], row["Name"])
            for row in steal_rows(text)] == [
        (0.3, 30, "vm", "7", "db"), (0.06, 6, "process", "-", "cc1"),
        (0.05, 5, "kthread", "14", "ksoftirqd/0"), (0.04, 4, "own threads", "-", "-"),
        (0.02, 2, "process", "10", "\\x1b[2J"), (0.01, 1, "kvmprof", "-", "-"),
        (0.005, 0.5, "idle", "-", "-"), (0.002, 0.2, "unknown", "-", "-")]
    assert vcpu_rows(text)["100", 0]["Steal"] == 48.7
    assert text.startswith(report().stdout)
    assert stolen_times(report("--steal", "--time", "1.0003,1.00042").stdout) == {
        ("vm", "db"): 0.1, ("kthread", "ksoftirqd/0"): 0.02}


def test_nobody_is_blamed_across_lost_records(made, report):
    preempt(made, 10, (5, "process", "a", 7))
    made.exit(100, INTERRUPT)
    made.taken(100, "process", "b", 8)
    made.switch_out(100, preempted=True)
    made.full_ring(200, until=400, cpu=1)
    made.switch_in(500)
    made.entry(500)
    assert stolen_times(report("--steal").stdout) == {("process", "a"): 0.005}


def test_a_quota_gets_the_waits_in_which_the_cpu_idled(made, report):
    made.counters(1, ("/vm", 700, 3))
    preempt(made, 1000, (9000, "process", "rival", 7))
    preempt(made, 20_000, (5000, "idle"), (2000, "process", "rival", 7))
    made.counters(30_000, ("/vm", 700 + 6000, 4))
    text = report("--steal").stdout
    assert stolen_times(text) == {("process", "rival"): 10, ("quota", "/vm"): 6}
    assert "/vm allows 10% of a CPU, and was throttled for 6.000ms in 1 period\n" in text


def test_throttling_that_is_counted_before_or_after_its_wait_ends(made, report):
    made.counters(1, ("/vm", 0, 0))
    preempt(made, 1000, (9000, "process", "rival", 7))
    made.counters(5000, ("/vm", 0, 0))
    made.counters(9500, ("/vm", 8000, 1))
    made.counters(20_000, ("/vm", 8000, 1))
    assert stolen_times(report("--steal").stdout) == {
        ("quota", "/vm"): 8, ("process", "rival"): 1}


@pytest.mark.parametrize("cpu, counted", [(0, 4000), (1, 8000)])
def test_a_cgroup_counts_for_each_cpu(made, report, cpu, counted):
    made.entry(0, cpu, vcpu=1)
    made.counters(1, ("/vm", 0, 0))
    preempt(made, 1000, (4000, "idle"))
    preempt(made, 1000, (4000, "idle"), cpu=cpu, vcpu=1)
    made.counters(9000, ("/vm", counted, 1))
    assert stolen_times(report("--steal").stdout) == {("quota", "/vm"): 8}


def test_the_quota_of_one_vcpu_and_throttling_of_other_threads(made, report):
    made.entry(0, 1, vcpu=1)
    made.counters(1, ("/vm/vcpu1", 0, 0, 1))
    preempt(made, 1000, (6000, "vm", "db", 7))
    preempt(made, 1000, (4000, "vm", "web", VMM), cpu=1, vcpu=1)
    preempt(made, 6000, (1000, "vm", "db", 7), cpu=1, vcpu=1)
    made.counters(9000, ("/vm/vcpu1", 8000, 1, 1))
    assert stolen_times(report("--steal").stdout) == {("quota", "/vm/vcpu1"): 4, ("vm", "db"): 7}


def test_a_throttled_vms_last_wait_blames_nobody(made, report):
    made.counters(1, ("/vm", 0, 0))
    made.counters(100, ("/vm", 50, 1))
    preempt(made, 1000, (4000, "process", "rival", 7))
    assert stolen_times(report("--steal").stdout) == {("unknown", "-"): 4}


def test_the_parts_of_an_exit(made, report):
    made.exit(100, IO)
    made.to_vmm(110)
    made.switch_out(120, preempted=True)
    made.switch_in(170)
    made.to_kvm(190)
    made.entry(200)
    parts = ("Total", "KVM", "VMM", "Steal")
    row, = exit_rows(report("--split").stdout)
    assert [row[part] for part in parts] == [100, 20, 30, 50]
    row, = exit_rows(report("--split", "--exclude-steal").stdout)
    assert [row[part] for part in parts] == [50, 40, 60, 0]
    assert "KVM" not in exit_rows(report().stdout)[0]


def hold(made, time, length):
    """The vCPU then waits 10 microseconds for the probe to leave its CPU."""
    made.held(time)
    made.switch_out(time)
    made.wakeup(time + length)
    made.taken(time + length, "kvmprof")
    made.switch_in(time + length + 10)


def test_a_hold_is_no_part_of_an_exit(made, report):
    made.exit(100, INTERRUPT)
    made.to_vmm(102, EINTR)
    hold(made, 105, 100)
    made.to_kvm(235)
    made.entry(236)
    made.exit(500, IO)
    made.to_vmm(510)
    hold(made, 520, 200)
    made.to_kvm(750)
    made.entry(760)
    made.exit(1000, CPUID)
    text = report("--split", "--steal").stdout
    assert [(row["Total"], row["VMM"], row["Steal"]) for row in exit_rows(text)] == [
        (3, 0, 0), (50, 60, 0)]
    row = vcpu_rows(text)["100", 0]
    assert (row["Held"], row["Steal"], row["Exits"]) == (32, 2, 5.6)
    assert stolen_times(text) == {("kvmprof", "-"): 0.02}


def test_a_pause_after_a_hold_is_the_vmms(made, report):
    made.exit(100, INTERRUPT)
    made.to_vmm(100, EINTR)
    hold(made, 100, 50)
    made.switch_out(170)
    made.wakeup(970)
    made.switch_in(970)
    made.to_kvm(970)
    made.entry(970)
    assert [(row["Total"], row["VMM"]) for row in exit_rows(report("--split").stdout)] == [
        (800, 100)]


def access_each(made, time, *accesses):
    for write, number in accesses:
        made.exit(time, MSR_WRITE)
        write(time + 1, number)
        made.entry(time + 2)
        time += 10


def test_devices(made, report):
    made.resources(1, ports=[(0, 0xcf7, "PCI Bus 0000:00"), (0x3f8, 0x3ff, "serial")], memory=[
        (0xc000_0000, 0xfebf_ffff, "PCI Bus 0000:00"), (0xfe00_0000, 0xfe00_3fff, "0000:00:03.0"),
        (0xfe00_0000, 0xfe00_3fff, "virtio-pci-modern"), (0xfee0_0000, 0xfee0_0fff, "Local APIC")])
    port, memory, msr = made.port_write, made.kick, made.msr_write
    access_each(made, 10, (port, 0x3f8), (port, 0x3ff), (port, 0x400), (port, 0x21),
                (memory, 0xfe00_3000), (memory, 0xfee0_00b0), (memory, 0xfec0_0010),
                (msr, 0x830), (msr, 0x6e0), (msr, 0x4b56_4d04), (msr, 0x1234))
    made.exit(500, CPUID)
    made.entry(510)
    made.resources(600, ports=[(0x3f8, 0x3ff, "evil\n")])
    access_each(made, 700, (port, 0x3f8))
    output = report("--sort", "device")
    assert {name: count for (name,), count in exit_counts(output.stdout, "Device").items()} == {
        "serial": 2, "port 0x400": 1, "PIC": 1, "0000:00:03.0/virtio-pci-modern": 1, "APIC EOI": 1,
        "IOAPIC": 1, "x2APIC ICR": 1, "TSC_DEADLINE": 1, "KVM_PV_EOI_EN": 1, "MSR 0x1234": 1,
        "evil\\x0a": 1}
    assert output.stderr == ""
    assert exit_counts(report("-s", "reason,device").stdout, "Reason", "Device")["CPUID", "-"] == 1


def test_an_exit_has_a_process_only_where_that_is_certain(made, report):
    samples = [("dd", 5, 9), ("dd", 5, 9), ("dd", 5, 10), ("cat", 6, 10), ("sh", 6, 10),
               ("sh", 6, 0), ("sh", 6, 0)]
    for number, sample in enumerate(samples, 1):
        made.task(100 * number, *sample)
        made.exit(100 * number + 10, IO)
        made.entry(100 * number + 20)
    made.exit(900, CPUID)
    made.task(905, "init", 1, 0)
    made.entry(910)
    output = report("--sort", "reason,comm")
    assert exit_counts(output.stdout, "Reason", "Comm") == {
        ("IO_INSTRUCTION", "dd"): 1, ("IO_INSTRUCTION", "-"): 6, ("CPUID", "init"): 1}
    assert "75.0% of the exits have no process" in output.stderr


@pytest.mark.parametrize("options, status, advice", [
    ("--steal", 0, "who ran while vCPUs waited; make one with 'kvmprof exits record'"),
    ("--exclude-steal", 1, "'kvmprof exits record'"),
    ("--split", 1, "'kvmprof exits record'"),
    ("--sort device", 0, "'exits record --vm'"),
    ("--sort comm", 0, "--guest-tasks")])
def test_a_recording_without_the_data_says_how_to_make_one(kvmprof, tmp_path, options, status,
                                                           advice):
    made = ExitRecording()
    made.entry(0)
    access_each(made, 10, (made.port_write, 0x3f8))
    path = made.write(tmp_path / "old")
    assert advice in kvmprof("exits", "report", "-i", path, *options.split(), status=status).stderr
