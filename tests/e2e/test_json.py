"""--json against its schema, the text of the same command, perf, and made-up recordings."""

import json
import lzma
import re
import shutil
from collections import Counter

import jsonschema
import pytest

from support import branches, crafted
from support.check import abilities
from support.escaping import ESCAPED, EVIL
from support.exits import CPUID, HLT, IO, KERNEL, VMM, ExitRecording, exit_rows, vcpu_rows
from support.json_output import SCHEMA, checked_json
from support.parse import report_rows
from support.stack_recording import StackRecording
from support.tmux import Tmux

GUEST_SYMBOLS = ("--kallsyms", "/dev/null", "--guestkallsyms", "kallsyms",
                 "--guestmodules", "modules")
FLAT = ("--no-children", "-g", "none")


@pytest.fixture
def ask(kvmprof):
    def run(command, *options):
        text = kvmprof(*command.split(), "--json", *options).stdout
        return checked_json(text, command.replace(" ", "_"))
    return run


@pytest.fixture
def guest(data, tmp_path):
    shutil.copytree(data / "guests/one", tmp_path, dirs_exist_ok=True)
    (tmp_path / "perf.data").write_bytes(lzma.decompress((tmp_path / "perf.data.xz").read_bytes()))


@pytest.fixture
def stacks(tmp_path):
    made = StackRecording().add(["main", "read"], 3, period=100).add(["main", "write"], period=700)
    return made.write(tmp_path / "perf.data")[:2]


@pytest.fixture(scope="module")
def program(compile_program):
    return branches.Program(compile_program("known_calls", "-O0", "-fPIE", "-pie"))


def only_rows(report):
    table, = report["tables"]
    return table["rows"]


def names(calls):
    return [call["name"] for call in calls]


def sort_keys(kvmprof):
    refusal = kvmprof("report", "--sort", "nothing", status=2).stderr
    return re.search(r"comm, .*", refusal)[0].split(", ")


def test_the_schema_is_one():
    jsonschema.Draft202012Validator.check_schema(json.loads(SCHEMA.read_text()))


def test_report_has_the_rows_of_the_text(kvmprof, ask, guest):
    options = ("-n", "-g", "none", "--percent-limit", 1, "-s", "vm,symbol", *GUEST_SYMBOLS)
    text = report_rows(kvmprof("report", *options).stdout)
    rows = only_rows(ask("report", *options))
    assert len(rows) == len(text) > 10
    for row, line in zip(rows, text):
        symbol = row["keys"]["symbol"]
        assert (row["keys"]["vm"] or "[host]") == line.keys[0]
        assert symbol["name"] == line.keys[1][4:] or (
            int(symbol["address"], 16) == int(line.keys[1][4:], 16))
        assert row["self"]["samples"] == line.samples
        assert (row["children"]["percent"], row["self"]["percent"]) == pytest.approx(
            line.percents, abs=0.00501)


def test_report_has_perfs_periods(kvmprof, installed_perf, ask, compile_program):
    installed_perf("record", "-N", "--no-bpf-event", "-e", "cpu-clock:u", "-o", "perf.data",
                   compile_program("split_work"), 30, 20, 10)
    samples, periods = Counter(), Counter()
    for line in installed_perf("script", "-F", "period,ip,sym,dso").stdout.splitlines():
        period, _, symbol, dso = line.split()
        name = symbol if dso.endswith("/split_work)") else None
        samples[name] += 1
        periods[name] += int(period)
    table, = ask("report", "-d", "split_work")["tables"]
    assert table["events"] == [
        {"name": "cpu-clock:u", "samples": samples.total(), "period": periods.total()}]
    assert {row["keys"]["symbol"]["name"]: (row["self"]["samples"], row["self"]["period"])
            for row in table["rows"]} == {name: (samples[name], periods[name])
                                          for name in samples if name}
    assert {row["keys"]["dso"] for row in table["rows"]} == {"split_work"}


def test_call_graphs(ask, stacks):
    report = ask("report", "-s", "symbol", *stacks)
    main = only_rows(report)[0]
    assert report["call_order"] == "caller"
    assert (main["self"]["period"], main["children"]) == (0, {"period": 1000, "percent": 100})
    trunk, = main["call_graph"]
    assert names(trunk["calls"]) == ["main"]
    assert [(names(fork["calls"]), fork["samples"], fork["percent"])
            for fork in trunk["branches"]] == [(["write"], 1, 70), (["read"], 3, 30)]

    rows = only_rows(ask("report", "--no-children", "-g", "folded,0,caller,address", *stacks))
    assert [(names(chain["calls"]), chain["period"], chain["calls"][1]["offset_bytes"])
            for row in rows for chain in row["call_chains"]] == [
        (["main", "write"], 700, 8), (["main", "read"], 300, 8)]
    assert len(only_rows(ask("report", *FLAT, "--percent-limit", 50, *stacks))) == 1


def test_hierarchy_groups_and_listed_samples(ask, tmp_path):
    made = StackRecording(["cpu-clock", "page-faults"]).add(["read"], 2, seconds=0.5)
    made.add(["read"], 5, seconds=1, event="page-faults").add(["idle"], 6, seconds=2, vm="web")
    options = (*FLAT, *made.write(tmp_path / "perf.data"))
    assert [table["events"][0]["samples"] for table in ask("report", *options)["tables"]] == [8, 5]

    guest, host = only_rows(ask("report", "--group", "-H", "-s", "vm,symbol", *options))
    assert (guest["keys"], host["keys"]) == ({"vm": "web"}, {"vm": None})
    assert [row["keys"] for row in guest["rows"]] == [
        {"symbol": {"name": "idle", "address": None, "mode": "guest_kernel", "inlined": False}}]
    assert [each["self"]["samples"] for each in (host, *host["followers"])] == [2, 5]

    _, host = ask("report", "--samples", 9, "--show-cpu-utilization", "-s", "comm,vm",
                  *options)["tables"][0]["rows"]
    assert [(each["time_ns"], each["tid"]) for each in host["listed_samples"]] == 2 * [(15e8, 100)]
    assert host["period_by_mode"] == {
        "host_kernel": 2000, "host_user": 0, "guest_kernel": 0, "guest_user": 0}


def test_every_sort_key_is_in_the_schema(kvmprof, ask, program, tmp_path):
    fields = (branches.BRANCH_STACK | branches.ADDR | branches.DATA_SRC | branches.WEIGHT_STRUCT
              | branches.PHYS_ADDR | branches.PAGE_SIZES | branches.CALLCHAIN)
    call = program.call("main", "heavy", cycles=13, missed=1)
    recording = branches.Recording(fields).add(crafted.comm(b"calls"), program.mappings())
    recording.sample(call[1], [call], [branches.USER_CONTEXT, call[1]], cpu=1, weights=(5, 7, 2),
                     address=program.symbols["sink"] + 4, source=0x142)
    recording.sample(0x10, [branches.branch(0x20, 0x10)], [branches.USER_CONTEXT, 0x10], pid=9)
    recording.save(tmp_path / "perf.data")
    known = {}
    for key in sort_keys(kvmprof):
        if not key.startswith(("overhead", "sample", "period")):
            rows = only_rows(ask("report", *FLAT, "-s", f"comm,{key}"))
            known |= next(row["keys"] for row in rows if row["keys"]["comm"] == "calls")
    assert known.keys() == json.loads(SCHEMA.read_text())["$defs"]["keys"]["properties"].keys()
    assert (known["symbol_from"]["name"], known["symbol_to"]["name"]) == ("main", "heavy")
    assert known["srcline"]["file"] == known["srcfile"] == "known_calls.c"
    expected = {"tid": {"id": crafted.PID, "comm": "calls"}, "cpu": 1, "socket": 1, "vcpu": None,
                "cycles": 13, "mispredict": True, "in_tx": False, "addr": hex(call[1]),
                "local_weight": 5, "symbol_daddr": "sink+0x4", "code_page_size_bytes": 4096,
                "data_page_size_bytes": 2 << 20, "host": None, "label": {}}
    assert {key: known[key] for key in expected} == expected
    assert [ask("report", view)["counted"] for view in ("-b", "--mem-mode", "--branch-history")
            ] == ["branches", "accesses", "samples"]


def test_any_name_stays_text(ask, tmp_path):
    for name, shown in [(EVIL.decode(errors="surrogateescape"), ESCAPED),
                        ('"}],\\"\\', '"}],\\"\\'), ("größe\udcc3", r"größe\xc3")]:
        StackRecording().add([], vm=name, comm=name).write(tmp_path / name)
        row, = only_rows(ask("report", "-s", "vm,comm", name))
        assert row["keys"] == {"vm": shown, "comm": shown}
        difference = ask("diff", "-s", "vm,comm", name, name)
        assert only_rows(difference)[0]["keys"] == row["keys"]
        assert difference["sides"] == 2 * [{"name": shown}]
        made = ExitRecording(hostname=name)
        made.describe(name)
        made.handle(0, (IO, 5))
        row, = ask("exits report", "-s", "vm,host", made.write(tmp_path / "exits"))["rows"]
        assert row["keys"] == {"vm": shown, "host": shown}


def test_diff(kvmprof, ask, tmp_path):
    def record(name, **counts):
        made = StackRecording().declare("kept", "gone", "new")
        for function, count in counts.items():
            made.add([function], count)
        return made.write(tmp_path / name)[:2]

    record("old", kept=1, gone=3)
    options = (*record("now", kept=4, new=1), "-s", "symbol", "old", "now")
    difference = ask("diff", "-c", "wdiff:1,2", *options)
    assert difference["sides"] == [{"name": "old"}, {"name": "now"}]
    assert difference["tables"][0]["periods"] == [4000, 5000]
    assert {row["keys"]["symbol"]["name"]: row["sides"] for row in only_rows(difference)} == {
        "kept": [{"period": 1000, "percent": 25},
                 {"period": 4000, "percent": 80, "delta_percent": 55, "ratio": 4,
                  "weighted_diff": 7000}],
        "gone": [{"period": 3000, "percent": 75}, None],
        "new": [None, {"period": 1000, "percent": 20, "delta_percent": 20, "ratio": None,
                       "weighted_diff": None}]}
    assert [row["keys"]["symbol"]["name"] for row in only_rows(ask("diff", *options))] == (
        re.findall(r"\[k\] (\w+)", kvmprof("diff", *options).stdout))


def test_diff_takes_each_of_its_keys(kvmprof, ask, guest):
    keys = re.search(r"comm, .*", kvmprof("diff", "-s", "nothing", status=2).stderr)[0]
    difference = ask("diff", "-s", keys.replace(" ", ""), "--time", "2%/9", "--percentage",
                     "relative", *GUEST_SYMBOLS, "perf.data", "perf.data")
    rows = only_rows(difference)
    assert rows and all(list(row["keys"]) == difference["sort_keys"] for row in rows)
    assert {row["sides"][1]["ratio"] for row in rows} == {1}


def test_exits_have_the_figures_of_the_text_and_of_perf(kvmprof, installed_perf, ask, data,
                                                        tmp_path):
    path = tmp_path / "perf.data.guest"
    path.write_bytes(lzma.decompress((data / "guests/exits.data.xz").read_bytes()))
    report, text = ask("exits report", path), kvmprof("exits", "report", path).stdout
    table = installed_perf("kvm", "stat", "report", "-f").stderr
    assert {row["keys"]["reason"]: row["count"] for row in report["rows"]} == {
        name: int(count) for name, count in re.findall(r"(?m)^ *(\S.*?) +(\d+) +\S+% ", table)}
    assert f"Total Samples:{report['count']}," in table
    for row, line in zip(report["rows"], exit_rows(text), strict=True):
        for heading in ("Total", "Min", "Mean", "p50", "p99", "Max"):
            assert row[f"{heading.lower()}_ns"] / 1000 == pytest.approx(line[heading], abs=0.00501)
        assert (row["count_percent"], row["time_percent"]) == pytest.approx(
            (line["Share"], line["Time%"]), abs=0.00501)
    assert {(vcpu["vm"], vcpu["vcpu"]): round(100 * vcpu["guest_ns"] / vcpu["time_ns"], 2)
            for vcpu in report["vcpus"]} == {
        key: line["Guest"] for key, line in vcpu_rows(text).items()}
    assert {report["steal"], report["vcpus"][0]["steal_ns"], report["rows"][0]["vmm_ns"]} == {None}
    assert json.loads(kvmprof("kvm", "stat", "report", "--json").stdout) == report
    assert ask("exits report", "--split", "--steal", path) == report


def test_exits_with_steal_and_accesses(ask, tmp_path):
    made = ExitRecording(scheduling=True, all_events=True)
    made.describe("web")
    made.counters(0, ("/web", 0, 0, 0))
    made.entry(0)
    made.exit(100, IO)
    made.port_write(100, 0x3f8)
    made.to_vmm(110)
    made.to_kvm(140)
    made.entry(150)
    made.exit(200, CPUID)
    made.switch_out(200, preempted=True)
    made.taken(200, "process", "cc1", 8)
    made.switch_in(500)
    made.entry(510)
    made.exit(600, HLT)
    report = ask("exits report", "-k", "total", "-s", "reason,port,sym,device,comm,vcpu",
                 made.write(tmp_path / "perf.data"))
    assert (report["count"], report["total_ns"], report["left_out"]) == (2, 360_000, 1)
    assert report["vcpus"] == [{
        "vm": "web", "uuid": None, "pid": VMM, "vcpu": 0, "time_ns": 600_000, "guest_ns": 240_000,
        "exits_ns": 60_000, "halted_ns": 0, "steal_ns": 300_000, "unknown_ns": 0, "held_ns": 0}]
    assert report["steal"][0]["takers"] == [
        {"kind": "process", "name": "cc1", "pid": 8, "time_ns": 300_000}]
    assert [(row["kvm_ns"], row["vmm_ns"], row["steal_ns"]) for row in report["rows"]] == [
        (10_000, 0, 300_000), (20_000, 30_000, 0)]
    assert report["rows"][1]["keys"] == {
        "reason": "IO_INSTRUCTION", "port": {"address": "0x3f8", "writes": True}, "vcpu": 0,
        "symbol": {"name": None, "address": hex(KERNEL)}, "device": "port 0x3f8", "comm": None}


def test_check_has_the_answers_of_the_text(kvmprof):
    text, output = kvmprof("check", status=None), kvmprof("check", "--json", status=None)
    found = checked_json(output.stdout, "check")
    assert output.returncode == text.returncode == (0 if found["ok"] else 1)
    assert {check["name"]: (check["answer"].replace("unavailable", "n/a"), check["commands"])
            for check in found["checks"]} == {
        name: (each.answer, each.commands) for name, each in abilities(text.stdout).items()}


def test_guest_list_has_the_vms_of_the_text(kvmprof, ask):
    """tests/lab has VMs to list, and guests for `guest ps`."""
    rows = kvmprof("guest", "list").stdout.splitlines()[1:]
    assert len(ask("guest list")["vms"]) == len(rows)


def test_what_has_no_json_form_is_refused(kvmprof, stacks):
    for words in ["report --tui", "report --header", "report --header-only", "report --stats",
                  "report -D", "report --tasks", "report --mmaps", "report -T", "report -t ,",
                  "report --total-cycles", "diff -D", "diff -t ,", "diff -c cycles"]:
        refusal = kvmprof(*words.split(), "--json", status=2)
        assert words.split()[1] in refusal.stderr and "has no JSON form" in refusal.stderr
        assert not refusal.stdout


def test_layout_options_change_nothing(ask, stacks):
    assert ask("report", *stacks) == ask(
        "report", "-n", "-q", "-w", "3,3,3,3,3,3,3", "--show-total-period", "--ns", *stacks)
    sides = (*stacks, "perf.data", "perf.data")
    assert ask("diff", *sides) == ask("diff", "-p", "-F", "-q", *sides)


def test_jobs_keeps_its_abbreviation(kvmprof, stacks):
    assert kvmprof("report", "--j", 1, *stacks) == kvmprof("report", *stacks)
    for command in ("diff", "exits report"):
        assert "--jobs" in kvmprof(*command.split(), "--j", 0, status=2).stderr


def test_a_terminal_gets_no_browser(kvmprof, stacks, tmp_path):
    with Tmux(tmp_path) as tmux:
        tmux.start("sh", "-c", f"{kvmprof.path} report --json -s comm -g none; read line")
        tmux.wait_for('"counted": "samples"', '"comm": "app"')
