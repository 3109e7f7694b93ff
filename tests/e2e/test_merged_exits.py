"""`exits report` on several recordings, against perf's tables of each and against made-up ones."""

import lzma
import re
import resource
from collections import Counter

import pytest

from support.exits import (AMD, CPUID, HLT, IO, KERNEL, ExitRecording, exit_counts, exit_rows,
                           stolen_times, vcpu_rows)
from support.json_output import checked_json
from support.recording import limit
from support.stack_recording import StackRecording

SECOND = 10**9


@pytest.fixture
def report(kvmprof):
    kvmprof.require_no_sanitizer("a child that is forked among threads inherits its locks")
    return lambda *words, **options: kvmprof("exits", "report", *words, **options)


@pytest.fixture
def save(tmp_path):
    """Each exit is a reason and its microseconds. The VM is `web`, unless `vm` says otherwise."""
    def write(name, *exits, vm="web", **options):
        made = ExitRecording(**options)
        if vm:
            made.describe(vm)
        made.handle(0, *exits)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        return made.write(tmp_path / name)
    return write


@pytest.fixture
def from_lab(data, tmp_path):
    for name in ("lab", "copy"):
        (tmp_path / name).write_bytes(lzma.decompress((data / "guests/exits.data.xz").read_bytes()))


def preempted_by(taker, pid, length):
    made = ExitRecording(scheduling=True)
    made.describe("web")
    made.entry(0)
    made.exit(100, CPUID)
    made.switch_out(100, preempted=True)
    made.taken(100, "process", taker, pid)
    made.switch_in(100 + length)
    made.entry(100 + length)
    return made


def test_counts_are_the_sums_of_perfs(kvmprof, installed_perf, report, from_lab, save):
    save("intel", (IO, 5), (HLT, 70), (IO, 9))
    expected = Counter()
    for name in ("lab", "copy", "intel"):
        table = installed_perf("kvm", "-i", name, "stat", "report", "-f").stderr
        for reason, count in re.findall(r"(?m)^ *(\S.*?) +(\d+) +\S+% ", table):
            expected[reason, ] += int(count)
    assert exit_counts(report("-i", "lab", "copy", "intel").stdout, "Reason") == expected
    assert f"Total Samples:{expected.total()}," in kvmprof(
        "kvm", "stat", "report", "lab", "copy", "intel").stdout
    options = ("-s", "vm,reason,sym", "lab", "intel", "copy")
    assert report("--jobs", 1, *options) == report("--jobs", 3, *options)


def test_times_are_those_of_one_recording_with_all_exits(kvmprof, report, save):
    exits = [(IO, 3 + number * number % 97) for number in range(300)]
    save("whole", *exits)
    for number, (start, end) in enumerate([(0, 7), (7, 200), (200, 300)]):
        save(f"parts/{number}", *exits[start:end])
    assert report("parts") == report("whole")
    assert kvmprof("kvm", "stat", "report", "parts") == kvmprof("kvm", "stat", "report", "whole")
    row, = exit_rows(report("parts").stdout)
    assert (row["Count"], row["Total"]) == ("300", sum(time for _, time in exits))


def test_reasons_and_functions_merge_by_name(report, tmp_path):
    for name, isa, start in ("a", 1, KERNEL), ("b", AMD, KERNEL + 0x200000):
        (tmp_path / f"{name}.syms").write_text(
            f"{start:x} T _text\n{start + 16:x} T serial_out\n{start + 4096:x} T _etext\n")
        made = ExitRecording()
        made.describe(name)
        made.entry(0)
        made.exit(1, IO, rip=start + 20, isa=isa)
        made.entry(2)
        made.write(tmp_path / name)
    both = report("a", "b", "-s", "sym", "--guestkallsyms", "a=a.syms", "--guestkallsyms",
                  "b=b.syms")
    assert exit_counts(both.stdout, "Symbol") == {("serial_out",): 2}
    assert "not used" not in both.stderr
    assert exit_counts(report("a", "b").stdout, "Reason") == {("IO_INSTRUCTION",): 1, ("0x1e",): 1}
    unused = report("a", "b", "-s", "sym", "--guestkallsyms", "c=b.syms").stderr
    assert unused.count("not used") == 1


def test_hosts_and_labels(report, save):
    save("fleet/1", (IO, 5), hostname="one", labels={"role": "canary", "zone": "b"})
    save("fleet/2", (IO, 5), (IO, 5), hostname="two", labels={"zone": "b"})
    save("fleet/3", *4 * [(IO, 5)], hostname="two")

    def counts(key, heading, *options):
        return exit_counts(report("fleet", "-s", key, *options).stdout, heading)

    assert counts("vm", "VM") == {("web",): 7}
    assert counts("host", "Host") == {("one",): 1, ("two",): 6}
    assert counts("label", "Labels") == {("role=canary,zone=b",): 1, ("zone=b",): 2, ("-",): 4}
    assert counts("label:zone", "zone") == {("b",): 3, ("-",): 4}
    assert counts("host", "Host", "--label", "zone=b") == {("one",): 1, ("two",): 2}
    assert counts("host", "Host", "--on-host", "one") == {("one",): 1}
    found = checked_json(report("fleet", "--json", "-s", "host,label,label:role,label:zone").stdout,
                         "exits_report")
    assert [row["keys"] for row in found["rows"][::2]] == [
        {"host": "two", "label": {}, "label:role": None, "label:zone": None},
        {"host": "one", "label": {"role": "canary", "zone": "b"}, "label:role": "canary",
         "label:zone": "b"}]
    assert found["vcpus"][0]["pid"] is None
    assert "is no key" in report("fleet", "-s", "label:", status=2).stderr


def test_a_nameless_vm_holds_for_one_host(report, save):
    for name, host in ("a", "one"), ("b", "one"), ("c", "two"):
        save(name, (IO, 5), vm=None, hostname=host)
    assert exit_counts(report("a", "b", "-s", "vm").stdout, "VM") == {("100",): 2}
    assert exit_counts(report("a", "b", "c", "-s", "vm").stdout, "VM") == {
        ("100@one",): 2, ("100@two",): 1}


def test_a_vm_need_be_in_only_one_recording(report, save):
    save("a", (IO, 5))
    save("b", (HLT, 5), vm="db")
    chosen = report("a", "b", "--vm", "db")
    assert exit_counts(chosen.stdout, "Reason") == {("HLT",): 1} and not chosen.stderr
    assert re.search("--vm mail matches no.*db, web", report("a", "b", "--vm", "mail").stderr)


def test_takers_add_up_by_name(report, save, tmp_path):
    for name, *taker in ("a", "cc1", 8, 300), ("b", "cc1", 9, 100), ("c", "ld", 9, 300):
        preempted_by(*taker).write(tmp_path / name)
    text = report("--steal", "a", "b", "c").stdout
    assert stolen_times(text) == {("process", "cc1"): 0.4, ("process", "ld"): 0.3}
    assert vcpu_rows(text)["web", 0]["Steal"] == 70

    save("by_perf", (IO, 5))
    mixed = report("--steal", "a", "by_perf")
    assert vcpu_rows(mixed.stdout)["web", 0]["Steal"] == "n/a"
    assert stolen_times(mixed.stdout) == {("process", "cc1"): 0.3}
    assert "steal cannot be told in 1 of the 2 recordings" in mixed.stderr


def test_time_is_the_time_of_day(report, save, from_lab):
    save("early", (IO, 5), (HLT, 10**6), (CPUID, 5), wall_lead=5000 * SECOND)
    save("late", (IO, 5), wall_lead=9000 * SECOND)
    save("before_its_clock", (CPUID, 5), wall_lead=2**64 - SECOND // 2)

    def reasons(span, *files):
        output = report("--time", span, *files or ("early", "late", "before_its_clock"))
        return Counter(exit_counts(output.stdout, "Reason"))

    assert reasons("5001,5001.5") == {("IO_INSTRUCTION",): 1, ("HLT",): 1}
    assert reasons("5002,") == {("CPUID",): 1, ("IO_INSTRUCTION",): 1}
    assert reasons("0.4,0.6") == {("CPUID",): 1}
    assert not reasons("1,2")
    halves = [reasons(f"50%/{half}", "lab", "copy") for half in (1, 2)]
    assert all(halves) and sum(halves, Counter()) == reasons("0,", "lab", "copy")
    assert "the time of day is unknown for 2" in report("--time", "0,", "lab", "copy").stderr


def test_a_late_loss_is_heeded_in_each(report, save, tmp_path):
    made = ExitRecording()
    made.handle(0, (IO, 5), (HLT, 900))
    for _ in range(3):
        made.end_round()
    made.lost(2000, cpu=1)
    made.write(tmp_path / "lossy")
    save("whole", (CPUID, 5))
    assert ("HLT",) not in exit_counts(report("lossy").stdout, "Reason")
    both = report("lossy", "whole")
    assert exit_counts(both.stdout, "Reason") == {
        **exit_counts(report("lossy").stdout, "Reason"), ("CPUID",): 1}
    assert re.match("kvmprof: lossy: ", both.stderr)


def test_other_files_cost_only_themselves(report, save, tmp_path):
    whole = save("exits", (IO, 5)).read_bytes()
    (tmp_path / "junk").write_bytes(whole[:40])
    StackRecording().add(["main"]).write(tmp_path / "samples")
    output = report("junk", "samples", "exits")
    assert output.stdout == report("exits").stdout
    assert re.search("left out: .*junk", output.stderr)
    assert re.search("samples: .*left out: .*kvm_exit", output.stderr)
    assert "none of the 2 recordings" in report("junk", "samples", status=1).stderr
    assert "is a pipe" in report("exits", "-", status=2).stderr


def test_many_files_need_few_descriptors_and_notes(report, tmp_path):
    (tmp_path / "night").mkdir()
    made = ExitRecording()
    made.handle(0, (IO, 5))
    made.exit(50, HLT)
    for number in range(100):
        made.write(tmp_path / f"night/{number:03}")
    output = report("night", "--jobs", 2, preexec_fn=limit(resource.RLIMIT_NOFILE, 24))
    assert exit_counts(output.stdout, "Reason") == {("IO_INSTRUCTION",): 100}
    note, = output.stderr.splitlines()
    assert "left out 100 exits that had not ended" in note
