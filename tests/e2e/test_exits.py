"""`exits report` and `kvm stat report`, on recordings from the lab and on made-up ones."""

import lzma
import math
import random

import pytest

from support.exits import (AMD, CPUID, HLT, IO, KERNEL, MSR_WRITE, VMM, ExitRecording,
                           assert_same_as_perf, exit_counts, exit_rows, vcpu_rows)

SHARES = ("Guest", "Exits", "Halted", "Steal")


@pytest.fixture
def report(kvmprof, tmp_path):
    return lambda recording, *options: kvmprof(
        "exits", "report", "-i", recording.write(tmp_path / "made.data"), *options)


@pytest.fixture
def from_lab(data, tmp_path):
    path = tmp_path / "perf.data.guest"
    path.write_bytes(lzma.decompress((data / "guests/exits.data.xz").read_bytes()))
    return path


def totals(output, key="Reason"):
    return {row[key]: (int(row["Count"]), row["Total"]) for row in exit_rows(output.stdout)}


@pytest.mark.parametrize("options", [
    "", "-k time", "--vcpu 0", "--vcpu 7", "-p 1", "--event ioport", "--event mmio", "--event msr"])
def test_the_table_is_perfs(kvmprof, perf, require, from_lab, options):
    require(perf.is_the_model or options != "-k time",
            "a perf after 6.1 sorts by the total time, not the mean", optional=True)
    table = assert_same_as_perf(kvmprof, perf, from_lab, *options.split())
    assert ("Total Samples:0," in table) == (options in ("--vcpu 7", "-p 1"))


def test_perfs_file_name_and_short_commands(kvmprof, perf, from_lab):
    perf.assert_same(kvmprof("kvm", "sta", "rep").stdout, perf("kvm", "sta", "rep").stderr)


def test_steal_is_not_made_up(kvmprof, from_lab):
    text = kvmprof("exits", "report", "-i", from_lab).stdout
    assert {row["Steal"] for row in vcpu_rows(text).values()} == {"n/a"}
    assert "Exits and Halted include steal" in text


def test_intel_as_perf_reads_it(kvmprof, perf, tmp_path):
    made = ExitRecording()
    made.exit(1, CPUID)  # perf starts at the first entry
    for i, reason in enumerate([43, IO, HLT, IO, 39, CPUID, IO]):
        made.entry(100 * i + 10 + i * i)
        made.exit(100 * i + 90, reason)
    assert "IO_INSTRUCTION" in assert_same_as_perf(kvmprof, perf, made.write(tmp_path / "intel"))


def test_intels_flags_make_no_other_reason(report):
    made = ExitRecording()
    for i, flags in enumerate([0, 1 << 26, 1 << 27]):
        made.entry(10 * i)
        made.exit(10 * i + 5, HLT | flags)
    made.entry(30)
    assert {name: count for name, (count, _) in totals(report(made)).items()} == {"HLT": 3}


def test_a_fast_path_without_an_entry_loses_no_exit(report):
    made = ExitRecording()
    made.entry(0)
    made.exit(10, MSR_WRITE)
    made.exit(90, CPUID)
    made.entry(100)
    output = report(made)
    assert set(totals(output)) == {"MSR_WRITE", "CPUID"} and output.stderr == ""
    assert [row["Guest"] for row in vcpu_rows(output.stdout).values()] == [90]


def test_a_kick_has_its_address(report):
    made = ExitRecording()
    made.entry(0)
    made.exit(10, 49)
    made.kick(11, 0xfe003000)
    made.entry(12)
    assert "0xfe003000" in report(made, "--sort", "address").stdout


def test_names_come_from_the_recording(report):
    made = ExitRecording()
    made.entry(0)
    for i, (reason, isa) in enumerate([(200, 1), (99, 1), (0x80000021, 1), (78, AMD), (IO, AMD)]):
        made.exit(10 * i + 5, reason, isa=isa)
        made.entry(10 * i + 10)
    assert set(totals(report(made))) == {
        "NOT_YET_INVENTED", "0x63", "INVALID_STATE FAILED_VMENTRY", "PF excp", "0x1e"}


@pytest.mark.parametrize("count", [100, 5000])
def test_percentiles_are_within_their_stated_error(report, count):
    chance = random.Random(1)
    times = [round(chance.lognormvariate(5, 2), 2) + 10 for _ in range(count)]
    made, now = ExitRecording(), 0
    made.entry(now)
    for time in times:
        made.exit(now + 1, IO)
        made.entry(now := now + 1 + time)
    row, = exit_rows(report(made).stdout)
    times.sort()
    assert [row[key] for key in ("Min", "Max", "Total")] == pytest.approx(
        [times[0], times[-1], sum(times)])
    for percent in (50, 99):
        rank = math.ceil(count * percent / 100)
        assert row[f"p{percent}"] == pytest.approx(times[rank - 1], rel=1 / 128)


def test_keys_and_filters(report, tmp_path):
    names = ["_text", "_stext", "serial_out", "identify_cpu", "_etext"]
    (tmp_path / "kallsyms").write_text("".join(
        f"{KERNEL + max(i - 1, 0) * 0x1000:x} T {name}\n" for i, name in enumerate(names)))
    made = ExitRecording()
    for vcpu in (0, 1):
        made.entry(0, vcpu, vcpu)
        for time in range(100, 400 + 100 * vcpu, 100):
            made.exit(time, IO, vcpu, vcpu, rip=KERNEL + 0x1000 + time)
            made.port_write(time + 4, 0x3f8, vcpu, vcpu)
            made.entry(time + 10, vcpu, vcpu)
    made.exit(1000, CPUID, rip=KERNEL + 0x2010)
    made.entry(1001)

    by_code = report(made, "--sort", "reason,port,sym", "--guestkallsyms", f"{VMM}=kallsyms")
    assert exit_counts(by_code.stdout, "Reason", "Port", "Symbol") == {
        ("IO_INSTRUCTION", "0x3f8:POUT", "serial_out"): 7, ("CPUID", "-", "identify_cpu"): 1}
    unnamed = report(made, "--sort", "sym")
    assert f"{KERNEL + 0x2010:#x}" in totals(unnamed, "Symbol")
    assert "--guestkallsyms" in unnamed.stderr
    assert totals(report(made, "--sort", "port"), "Port") == {"0x3f8:POUT": (7, 70)}
    assert totals(report(made, "--event", "ioport"), "Port") == {"0x3f8:POUT": (7, 42)}
    assert exit_counts(report(made, "-s", "vm,vcpu").stdout, "VM", "vCPU") == {
        ("100", "0"): 4, ("100", "1"): 4}
    assert totals(report(made, "--time", "1.00025,1.0009", "--vm", VMM)) == {
        "IO_INSTRUCTION": (3, 30)}
    other = report(made, "--vm", "web1")
    assert not totals(other) and "--vm web1 matches no" in other.stderr


def test_where_a_vcpus_time_goes(report):
    made = ExitRecording(scheduling=True)
    made.entry(0)
    made.exit(400, IO)
    made.switch_out(410, preempted=True)
    made.switch_in(510)
    made.switch_out(520)  # the VMM waits for a device
    made.wakeup(550)
    made.switch_in(570)
    made.entry(580)
    made.exit(600, HLT)
    made.switch_out(650)
    made.wakeup(900, cpu=1)
    made.wakeup(910, cpu=1)
    made.switch_in(1000)
    made.entry(1000)
    row = vcpu_rows(report(made).stdout)["100", 0]
    assert [row[key] for key in SHARES] == [42, 6, 30, 22] and "Unknown" not in row
    row = vcpu_rows(report(made, "--time", "1.0008,").stdout)["100", 0]
    assert [row[key] for key in SHARES] == [0, 0, 50, 50]


def test_a_sleep_without_its_wakeup_is_unknown(report):
    made = ExitRecording(scheduling=True)
    made.entry(0)
    made.exit(25, HLT)
    made.switch_out(25)
    made.switch_in(100)
    made.entry(100)
    row = vcpu_rows(report(made).stdout)["100", 0]
    assert [row[key] for key in (*SHARES, "Unknown")] == [25, 0, 0, 0, 75]


def around_a_loss(entry_cpu, scheduling=False):
    """One good pair, an exit whose entry was lost on CPU 1, another's entry, and a good pair."""
    made = ExitRecording(scheduling)
    for time in range(0, 40, 2):
        made.entry(time, cpu=1, vcpu=1)
    made.entry(0)
    made.exit(10, CPUID)
    made.entry(12)
    made.exit(30, HLT)
    if scheduling:
        made.switch_out(31)
        made.switch_in(499, cpu=entry_cpu)
    made.entry(500, cpu=entry_cpu)
    return made


@pytest.mark.parametrize("scheduling", [False, True])
@pytest.mark.parametrize("entry_cpu", [0, 2])
def test_a_loss_that_is_told_rounds_later(report, entry_cpu, scheduling):
    made = around_a_loss(entry_cpu, scheduling)
    for time in range(600, 900, 100):
        made.entry(time, cpu=3, vcpu=2)
        made.end_round()
    made.lost(1000, cpu=1, vcpu=1)
    made.entry(1000, cpu=1, vcpu=1)
    made.exit(1100, CPUID, cpu=entry_cpu)
    made.entry(1103, cpu=entry_cpu)
    output = report(made)
    assert totals(output) == {"CPUID": (2, 5)}
    assert "left out 1 exit " in output.stderr
    assert vcpu_rows(output.stdout)["100", 0]["Halted"] < 1


def test_a_loss_on_the_threads_own_cpu(report):
    made = ExitRecording()
    made.entry(0)
    made.exit(10, IO)
    made.lost(500)
    made.entry(500)
    made.exit(510, CPUID)
    made.entry(512)
    assert totals(report(made)) == {"CPUID": (1, 2)}


def test_a_loss_that_only_the_final_total_tells(report):
    made = around_a_loss(0)
    assert "HLT" in totals(report(made))
    made.lost_in_all(2)
    assert totals(report(made)) == {"CPUID": (1, 2)}


def test_a_thread_that_stays_on_its_cpu_is_spared(report):
    made = ExitRecording(scheduling=True)
    made.entry(0, cpu=1, vcpu=1)
    made.entry(0)
    made.exit(10, IO)
    made.entry(50)
    made.lost(100, cpu=1, vcpu=1)
    assert totals(report(made)) == {"IO_INSTRUCTION": (1, 40)}


def test_a_stream_needs_its_losses_announced(kvmprof, tmp_path):
    def streamed(made):
        made.lost(1000, cpu=1, vcpu=1)
        return kvmprof("exits", "report", "-i", "-", stdin=made.write(tmp_path / "made").open())

    assert "told too late" in streamed(around_a_loss(0)).stderr
    made = around_a_loss(0)
    made.full_ring(38, until=400, cpu=1)
    output = streamed(made)
    assert totals(output) == {"CPUID": (1, 2)} and "told too late" not in output.stderr


@pytest.mark.parametrize("words, status, message", [
    ("exits report -i made --event msr", 1, "kvm:kvm_msr"),
    ("exits report --sort cpu", 2, "reason, vm, vcpu"),
    ("exits report --event mmio --sort port", 2, "ioport"),
    ("kvm stat report --sort vm", 2, "no --sort"),
    ("kvm stat", 2, "record, report, live")])
def test_refusals(kvmprof, tmp_path, words, status, message):
    ExitRecording().write(tmp_path / "made", [b"\x44\0\0\0\0\0\x08\0"])
    assert message in kvmprof(*words.split(), status=status).stderr
