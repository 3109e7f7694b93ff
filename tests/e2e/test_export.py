"""`export` as folded stacks, for pprof and for the Firefox Profiler."""

import gzip
import os
import pty
import resource
import shutil
import signal
import struct
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import crafted
from support.exports import firefox_samples, folded_counts, pprof_samples
from support.guest_recording import GuestRecording, Map
from support.guests import BUILD_IDS, GUEST_KERNEL, NO_HOST, SAMPLE, records, unpack_guests
from support.recording import build_id, samples
from support.tool import Tool

KERNEL, PROGRAM, PERIOD = 0xffffffff81000000, 0x400000, 250_000
KERNEL_IDS, PROGRAM_ID = {100: "ab" * 20, 200: "ef" * 20}, "cd" * 20
NASTY = "</script>;\"'\\\udcff\udcc0é"
NASTY_SHOWN = "</script>;\"'\\\\xff\\xc0é"
ENDINGS = [".folded", ".pb.gz", ".json", ".json.gz"]


@pytest.fixture
def pprof(require, tmp_path):
    require(shutil.which("go"), "Go is not installed; run tools/setup")
    go = Tool(Path(shutil.which("go")), tmp_path)
    offline = {"GOPROXY": "off", "GOFLAGS": "", "GOTOOLCHAIN": "local"}
    yield lambda *args: go("tool", "pprof", "-symbolize=none", *args, env=offline).stdout
    go.close()


@pytest.fixture
def export(kvmprof, tmp_path):
    def run(ending, *options):
        kvmprof("export", "-o", "out" + ending, *options)
        return tmp_path / ("out" + ending)
    return run


def clock_header():
    """One cpu-clock event with IP, TID, TIME, CALLCHAIN and PERIOD."""
    return SimpleNamespace(header=struct.pack("<8s6Q48x", b"PERFILE2", 104, 144, 104, 144, 248, 0)
                           + struct.pack("<IIQQQ8xQ96x", 1, 128, 0, PERIOD, 0x127, 1 << 18))


def sample_at(*stack):
    """Outermost first. A lone address has no call chain."""
    chain = [2**64 - 128, *reversed(stack)] if len(stack) > 1 else []
    body = struct.pack(f"<Q16xQQ{len(chain)}Q", stack[-1], PERIOD, len(chain), *chain)
    return struct.pack("<IHH", SAMPLE, 0, 8 + len(body)) + body


@pytest.fixture
def guests(tmp_path):
    """Ten samples, a microsecond apart: seven of web1, and three of a guest with nasty names."""
    recording = GuestRecording(clock_header(), **{"web1": 100, NASTY + "\nvm": 200})
    entry, read, copy = (KERNEL + 0x100 * i + 8 for i in (1, 2, 3))
    for vm, last in (100, "copy"), (200, NASTY):
        names = enumerate(["_stext", "entry", "read", last, "_etext"])
        kallsyms = "".join(f"{KERNEL + 0x100 * i:x} T {name}\n" for i, name in names)
        recording.kernel(vm, KERNEL, KERNEL + 0x400, kallsyms, KERNEL_IDS[vm])
    recording.map(200, 1, [Map(PROGRAM, PROGRAM + 0x1000, 0, "/a;\n\udcff", 1, PROGRAM_ID)])
    recording.run(100, 0, 4 * [sample_at(entry, read, copy)] + [sample_at(entry, read)]
                  + 2 * [sample_at(copy)], comm="nginx")
    recording.run(200, 1, 2 * [sample_at(entry, copy)] + [sample_at(PROGRAM)],
                  comm=NASTY + "\n", pid=80)
    recording.save(tmp_path / "perf.data")


WEB1 = {("entry", "read", "copy"): 4, ("entry", "read"): 1, ("copy",): 2}


def test_folded_stacks_start_with_the_vm_and_the_command(kvmprof, guests):
    assert kvmprof("export", "--vm", "web1").stdout == (
        "web1;nginx;copy 2\nweb1;nginx;entry;read 1\nweb1;nginx;entry;read;copy 4\n")


def test_folded_names_split_neither_a_line_nor_a_frame(kvmprof, guests):
    name = NASTY_SHOWN.replace(";", "\\x3b")
    start = name + "\\x0avm", name + "\\x0a"
    assert folded_counts(kvmprof("export", "--pid", 200, text=False).stdout.decode()) == {
        (*start, "entry", name): 2, (*start, "[a\\x3b\\x0a\\xff]"): 1}


def test_a_folded_name_is_neither_a_comment_nor_a_count(kvmprof, tmp_path):
    recording = GuestRecording(clock_header(), **{"# a b": 100})
    recording.map(100, 1, [Map(PROGRAM, PROGRAM + 0x1000, 0, "/[JIT] tid 12", 1, "")])
    recording.run(100, 1, [sample_at(PROGRAM)], comm="app")
    recording.save(tmp_path / "perf.data")
    assert kvmprof("export").stdout == "\\x23 a b;app;[JIT] tid\\x2012 1\n"


def test_pprof_has_the_guests_cgroup(export, pprof, tmp_path):
    recording = GuestRecording(clock_header(), web1=100)
    for cgroup in ("/system.slice/nginx.service", "/", None):
        recording.run(100, 0, [sample_at(PROGRAM)], cgroup=cgroup)
    recording.save(tmp_path / "perf.data")
    found = pprof_samples(pprof("-raw", export(".pb.gz")))
    assert [each.labels.get("guest_cgroup") for each in found] == ["nginx.service", "/", None]


def test_cgroup_as_a_level(kvmprof, export, tmp_path):
    recording = GuestRecording(clock_header(), web1=100)
    container = "/docker/" + "ab" * 32
    for cgroup in ("/system.slice/a;\n.service", container, container, None):
        recording.run(100, 0, [sample_at(PROGRAM)], cgroup=cgroup)
    recording.save(tmp_path / "perf.data")
    levels = "--levels", "guest_cgroup"
    assert kvmprof("export").stdout == "web1;app;[unknown] 4\n"
    assert folded_counts(kvmprof("export", *levels).stdout) == {
        ("web1", "a\\x3b\\x0a.service", "app", "[unknown]"): 1,
        ("web1", "abababababab", "app", "[unknown]"): 2, ("web1", "app", "[unknown]"): 1}
    assert [each.stack[:-1] for each in firefox_samples(export(".json", *levels))] == [
        ("a;\\x0a.service", "app"), *2 * [("abababababab", "app")], ("app",)]
    assert {each.stack[:-1] for each in firefox_samples(export(".json"))} == {("app",)}
    assert "abababababab" not in export(".svg").read_text()
    for options in [], ["--base=perf.data"]:
        assert ">abababababab<" in export(".svg", *levels, *options).read_text()
    assert "choose from guest_cgroup" in kvmprof("export", "--levels=dso", status=2).stderr


def test_pprof_has_labels_build_ids_and_names_as_text(export, pprof, guests):
    raw = pprof("-raw", export(".pb.gz"))
    raw.encode()  # fails for a byte that was not UTF-8
    web1 = {"vm": "web1", "vcpu": "0", "comm": "nginx", "pid": "100", "guest_pid": "70"}
    other = {"vm": NASTY_SHOWN + "\\x0avm", "vcpu": "0", "comm": NASTY_SHOWN + "\\x0a",
             "pid": "200", "guest_pid": "80"}
    web1, other = ({**labels, "owner": labels["vm"], "side": "guest",
                    "uuid": "uuid-" + labels["pid"]} for labels in (web1, other))
    expected = [(web1, stack, count, f"[guest.kernel.kallsyms.100] {KERNEL_IDS[100]}")
                for stack, count in WEB1.items()] + [
        (other, ("entry", NASTY_SHOWN), 2, f"[guest.kernel.kallsyms.200] {KERNEL_IDS[200]}"),
        (other, (), 1, f"/a;\\x0a\\xff {PROGRAM_ID}")]
    assert [(each.labels, tuple(line.function for line in each.lines), each.values,
             each.mappings[-1]) for each in pprof_samples(raw)] == [
        (labels, stack, {"samples/count": count, "cpu/nanoseconds": count * PERIOD}, mapping)
        for labels, stack, count, mapping in expected]
    assert f"PeriodType: cpu nanoseconds\nPeriod: {PERIOD}\n" in raw


def test_pprof_has_wall_clock_time_by_state(kvmprof, pprof, tmp_path):
    (tmp_path / "perf.data").write_bytes(crafted.running_and_waiting())
    kvmprof("export", "--wall-clock", "-o", "wall.pb.gz")
    assert {(each.labels["tid"], each.labels["state"]): each.values["wall/nanoseconds"]
            for each in pprof_samples(pprof("-raw", "wall.pb.gz"))} == {
        ("100", "running"): 1e9, ("100", "waiting"): 3e9}


@pytest.mark.parametrize("ending", [".json", ".json.gz"])
def test_firefox_has_a_track_for_each_vcpu(export, guests, ending):
    found = firefox_samples(export(ending))
    other, comm = NASTY_SHOWN + "\\x0avm vCPU 0", NASTY_SHOWN + "\\x0a"
    assert Counter((each.track, each.stack, each.category) for each in found) == {
        **{("web1 vCPU 0", ("nginx", *stack), "Guest kernel"): n for stack, n in WEB1.items()},
        (other, (comm, "entry", NASTY_SHOWN), "Guest kernel"): 2,
        (other, (comm, "[a;\\x0a\\xff]"), "Guest user"): 1}
    assert [each.milliseconds for each in found] == pytest.approx(
        [1000 + i / 1000 for i in range(10)], abs=1e-7)


@pytest.mark.parametrize("options, count", [
    ((), 10), (("--vm", "web1"), 7), (("-S", "copy"), 6), (("-c", "nginx", "-S", "read"), 1),
    (("--time", "1.000002,1.000004"), 3), (("-U",), 9), (("--vm", "none"), 0)])
def test_filters_hold_in_every_format(export, pprof, guests, options, count):
    assert folded_counts(export(".folded", *options).read_text()).total() == count
    assert len(firefox_samples(export(".json", *options))) == count
    found = pprof_samples(pprof("-raw", export(".pb.gz", *options)))
    assert sum(each.values["samples/count"] for each in found) == count


def test_every_sample_of_real_guests_is_kept(export, pprof, data, tmp_path):
    path = unpack_guests(data, tmp_path) / "two.data"
    options = "-i", path, "--guestmount", "two/guestmount", *NO_HOST
    truth = [(mode, *struct.unpack_from("<iiQ", record, 16))
             for kind, mode, record in records(path.read_bytes()) if kind == SAMPLE]
    guests = Counter(str(pid) for mode, pid, _, _ in truth if mode >= GUEST_KERNEL)

    stacks = folded_counts(export(".folded", *options).read_text())
    assert stacks.total() == len(truth)
    assert {vm: sum(n for stack, n in stacks.items() if stack[0] == vm) for vm in guests} == guests

    found = pprof_samples(pprof("-raw", export(".pb.gz", *options)))
    machines = Counter()
    for each in found:
        machines[each.labels["vm"]] += each.values["samples/count"]
    assert machines == {**guests, "[host]": len(truth) - guests.total()}
    for vm, digits in BUILD_IDS.items():
        assert any(digits in str(each.mappings) for each in found if each.labels["vm"] == str(vm))

    found = firefox_samples(export(".json", *options))
    assert sorted((each.tid, round(each.milliseconds * 1e6)) for each in found) == sorted(
        (tid, when) for _, _, tid, when in truth)
    assert {each.category for each in found} >= {"Host kernel", "Guest kernel", "Guest user"}


def test_events_are_kept_apart(kvmprof, perf, export, pprof, compile_program):
    perf("record", "-o", "perf.data", "-e", "cpu-clock:u", "-e", "page-faults:u", "-F", 1000, "-g",
         compile_program("inlined_calls"))
    truth = samples(perf, "-i", "perf.data", "--no-inline")
    counts = Counter(each.event for each in truth)
    assert len(counts) == 2

    folded = kvmprof("export")
    assert "--event" in folded.stderr
    stacks = folded_counts(folded.stdout)
    for event, count in counts.items():
        own = {stack[1:]: n for stack, n in stacks.items() if stack[0] == event}
        assert sum(own.values()) == count
        assert folded_counts(kvmprof("export", "-e", event.removesuffix(":u")).stdout) == own
    assert "cpu-clock:u, page-faults:u" in kvmprof("export", "-e", "cpu", status=1).stderr

    totals = sum((Counter(each.values) for each in pprof_samples(pprof("-raw", export(".pb.gz")))),
                 Counter())
    periods = {event: sum(each.period for each in truth if each.event == event) for event in counts}
    assert totals == {"cpu-clock:u_samples/count": counts["cpu-clock:u"],
                      "cpu-clock:u/nanoseconds": periods["cpu-clock:u"],
                      "page-faults:u_samples/count": counts["page-faults:u"],
                      "page-faults:u/count": periods["page-faults:u"]}

    assert Counter(each.track for each in firefox_samples(export(".json"))) == {
        f"inlined_calls ({event})": count for event, count in counts.items()}


def test_inlined_functions_and_lines(kvmprof, export, pprof, compile_program):
    program = compile_program("inlined_calls", "-mno-omit-leaf-frame-pointer")
    kvmprof("record", "-e", "cpu-clock:u", "-F", 1000, "--call-graph", "dwarf", program)
    calls = ("main", "shapes::outer", "shapes::middle", "shapes::inner")
    assert folded_counts(kvmprof("export").stdout).most_common(1)[0][0][-4:] == calls
    assert folded_counts(kvmprof("export", "--no-inline").stdout).most_common(1)[0][0][-2:] == (
        calls[:2])
    usual, _ = Counter(each.stack for each in firefox_samples(export(".json"))).most_common(1)[0]
    assert usual[-4:] == calls

    usual = max(pprof_samples(pprof("-raw", export(".pb.gz"))),
                key=lambda each: each.values["samples/count"])
    assert usual.mappings[-1] == f"{program} {build_id(program)}"
    assert tuple(line.function for line in usual.lines[-4:]) == calls
    for line, mark in zip(usual.lines[-4:], ["calls outer", "calls middle", "calls inner", "loop"]):
        path, number = line.source.split(":")[:2]  # a newer pprof adds a column
        assert Path(path).read_text().splitlines()[int(number) - 1].endswith(f"// mark: {mark}")


def test_pprof_knows_when_the_samples_were_taken(kvmprof, export, pprof, guests, tmp_path):
    os.utime(tmp_path / "perf.data", (0, 10**9 + 1))
    expected = time.strftime("Time: %Y-%m-%d %H:%M:%S.999991", time.localtime(10**9))
    assert expected in pprof("-raw", export(".pb.gz"))


def test_the_format_follows_the_option_or_the_ending(kvmprof, export, guests, tmp_path):
    folded = kvmprof("export").stdout
    assert export(".txt", "--format", "folded").read_text() == folded
    assert gzip.decompress(export(".gz", "--format", "folded").read_bytes()).decode() == folded
    packed = export(".pb.gz").read_bytes()
    assert kvmprof("export", "--format", "pprof", text=False).stdout == packed
    assert kvmprof("export", "--format", "firefox").stdout == export(".json").read_text()
    assert ".pb.gz" in kvmprof("export", "-o", "out.png", status=2).stderr
    assert "pprof" in kvmprof("export", "--format", "png", status=2).stderr
    assert not (tmp_path / "out.png").exists()


def test_a_terminal_gets_no_binary_data(kvmprof, guests):
    controller, terminal = pty.openpty()
    with open(controller), open(terminal):
        refusal = kvmprof("export", "--format", "pprof", stdout=terminal, status=1)
    assert "terminal" in refusal.stderr


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_failure_leaves_the_earlier_file(kvmprof, guests, tmp_path, ending):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))

    out = tmp_path / ("out" + ending)
    out.write_text("earlier")
    assert "cannot write" in kvmprof("export", "-o", out, preexec_fn=fill_disk, status=1).stderr
    kvmprof("export", "-o", out, "-i", "missing.data", status=1)
    assert [path.read_text() for path in tmp_path.glob("out*")] == ["earlier"]


def test_the_recording_is_not_overwritten(kvmprof, guests, tmp_path):
    before = (tmp_path / "perf.data").read_bytes()
    assert "recording" in kvmprof("export", "--format", "folded", "-o", "./perf.data",
                                  status=2).stderr
    assert (tmp_path / "perf.data").read_bytes() == before
