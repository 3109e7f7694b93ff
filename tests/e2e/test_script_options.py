"""The options that change `script`'s lines, or choose samples by the events before them."""

import re
import struct

import pytest

from support import crafted

RECORD = ("record", "-N", "--no-bpf-event", "-o", "perf.data")


def save(tmp_path, *parts):
    (tmp_path / "perf.data").write_bytes(b"".join(parts))


def named_events(*names):
    ids = range(1, len(names) + 1)
    return crafted.start(*(crafted.event(ids=(id,)) for id in ids)) + b"".join(
        crafted.record(78, struct.pack("<QQ", 2, id) + name + b"\0")
        for id, name in zip(ids, names))


def notice(kind, body):
    body += bytes(-len(body) % 8)
    return crafted.record(kind, body + struct.pack("<iiQQQ", crafted.PID, crafted.PID, 3000, 0, 1))


def assert_same(kvmprof, perf, *options):
    expected = perf("script", *options).stdout
    assert expected
    perf.assert_same(kvmprof("script", *options).stdout, expected, options)
    return expected


def test_times_stacks_and_source(kvmprof, installed_perf, compile_program):
    program = compile_program("spinner", "-pthread", "-static")
    installed_perf(*RECORD, "-e", "cpu-clock:u", "-g", "--user-callchains", "-k", "monotonic",
                   "--sample-cpu", "-F", 500, program, 50)
    ours = ("-S", "leaf,outer,work")
    for options in (["--reltime"], ["--deltatime", "--ns"], ["-L", "-G"], ["-F", "+tod"],
                    ["-F", "tod", "--ns", "-a"]):
        assert_same(kvmprof, installed_perf, *ours, *options)
    cut = assert_same(kvmprof, installed_perf, *ours, "--stop-bt", "nothing,outer")
    assert " outer+" in cut and not re.search(r" outer\+.*\n\t", cut)
    assert "\n|" in assert_same(kvmprof, installed_perf, *ours, "-F", "tid,ip,srccode", "-G")


def test_time_of_day_needs_a_clock(kvmprof, tmp_path):
    save(tmp_path, crafted.start(), crafted.sample())
    assert "record with -k" in kvmprof("script", "-F", "+tod", status=1).stderr


def test_rounds_and_the_kernels_notices(kvmprof, installed_perf, tmp_path):
    save(tmp_path, crafted.start(), crafted.comm(b"loader"), crafted.sample(time=2000),
         crafted.sample(time=1000), crafted.ROUND,
         notice(17, struct.pack("<QIHH", 0xffffffffc0001000, 64, 1, 0) + b"bpf_prog_1\0"),
         notice(18, struct.pack("<HHI8x", 2, 0, 7)),
         notice(20, struct.pack("<QHH", 0x1000, 2, 18) + bytes(range(20))), crafted.ROUND)
    for kind, text in [("round", "FINISHED_ROUND"), ("bpf", "id 7"), ("text-poke", "New bytes")]:
        assert text in assert_same(kvmprof, installed_perf, "-i", "perf.data",
                                   f"--show-{kind}-events")


def test_output_of_bpf_programs(kvmprof, installed_perf, tmp_path):
    def output(data):
        start = struct.pack("<QQiiQQQQI", 1, 0, 1, 1, 1, 0, 1, 0, len(data))
        return crafted.record(9, start + data)

    save(tmp_path, crafted.start(crafted.event(config=10)),
         crafted.record(78, struct.pack("<QQ", 2, 1) + b"bpf-output\0"),
         output(b"some text\0\0\0"), output(b"\x1b[2J"))
    shown = kvmprof("script", "-F", "+bpf-output").stdout
    rows = r"(?m)^.*(?:BPF \w+:| \d{4}:).*"
    assert re.findall(rows, shown) == re.findall(
        rows, installed_perf("script", "-i", "perf.data").stdout)
    assert shown.count("BPF string") == 1
    assert "+bpf-output" in kvmprof("script").stderr


def test_a_guests_samples_name_their_vmm(kvmprof, tmp_path):
    save(tmp_path, crafted.start(), crafted.sample(pid=5),
         crafted.sample(pid=7, mode=crafted.GUEST_USER))
    assert kvmprof("script", "-F", "machine_pid,tid").stdout == "    5 \nVM:    7     7 \n"


def test_paths_of_modules(kvmprof, tmp_path):
    address, path = 0xffffffffc0000000, "/lib/modules/none/kvm-amd.ko"
    save(tmp_path, crafted.start(), crafted.mapping(path.encode(), address, pid=-1, mode=1),
         crafted.sample(ip=address, mode=1))
    assert "([kvm_amd])" in kvmprof("script", "-G").stdout
    assert f"({path})" in kvmprof("script", "-G", "--show-kernel-path").stdout


def test_each_event_gets_a_file_beside_the_recording(kvmprof, tmp_path):
    save(tmp_path, named_events(b"plain", b"/../../out\n", b"none"), crafted.comm(b"one"),
         crafted.sample(period=1), crafted.sample(event=2, period=2), crafted.sample(period=3))
    result = kvmprof("script", "--per-event-dump", "--show-task-events", "-F", "period")
    assert result.stdout == "PERF_RECORD_COMM: one:100/100\n"
    assert "perf.data.plain.dump (2 samples" in result.stderr
    assert {path.name: path.read_text().split() for path in tmp_path.glob("*.dump")} == {
        "perf.data.plain.dump": ["1", "3"], r"perf.data._.._.._out\x0a.dump": ["2"],
        "perf.data.none.dump": []}


def test_samples_out_of_order_are_counted(kvmprof, tmp_path):
    save(tmp_path, crafted.start(), crafted.sample(time=9), crafted.ROUND, crafted.ROUND,
         crafted.sample(time=4))
    result = kvmprof("script", "--debug-mode")
    assert not result.stdout
    assert "previous: 9 this: 4" in result.stderr and "timestamps: 1" in result.stderr


@pytest.mark.parametrize("options, periods", [
    (["--switch-on", "on"], [4, 8, 16, 32, 64, 128]),
    (["--switch-off", "off"], [1, 2, 4]),
    (["--switch-on", "on", "--switch-off", "off"], [4, 64]),
    (["--switch-on", "on", "--switch-off", "off", "--show-on-off-events"], [2, 4, 8, 32, 64, 128]),
    (["--switch-on", "on", "--switch-off", "on"], [4, 8, 16]),
])
def test_events_switch_samples_on_and_off(kvmprof, tmp_path, options, periods):
    save(tmp_path, named_events(b"work", b"on", b"off"),
         *(crafted.sample(time=1 + at, event=event, period=1 << at)
           for at, event in enumerate([1, 2, 1, 3, 1, 2, 1, 3])))
    assert [*map(int, kvmprof("script", "-F", "period", *options).stdout.split())] == periods
    totals = re.findall(r"Event count \(approx.\): (\d+)", kvmprof("report", *options).stdout)
    assert sum(map(int, totals)) == sum(periods)


def test_in_script_only_selected_samples_switch(kvmprof, tmp_path):
    save(tmp_path, named_events(b"work", b"on"), crafted.sample(event=2, pid=5),
         crafted.sample(period=2), crafted.sample(event=2), crafted.sample(period=3))
    shown = kvmprof("script", "-F", "period", "--tid", 100, "--switch-on", "on").stdout
    assert shown.split() == ["3"]
    assert "choose from work, on" in kvmprof("script", "--switch-on", "of", status=1).stderr


def test_metrics_follow_from_a_groups_counts(kvmprof, installed_perf):
    installed_perf(*RECORD, "-e", "{cpu-clock,page-faults}:Su", "python3", "-c", "b'x' * 10**7")
    rows = re.findall(r"(\d+) +cpu-clock.*\n *(\d+) +page-faults.*\n\tmetric: +(\S+) (\w?)/sec",
                      kvmprof("script", "-F", "period,event,metric").stdout)
    assert rows
    for time, faults, rate, prefix in rows:
        assert float(rate) * 1000 ** ["", "K", "M"].index(prefix) == pytest.approx(
            int(faults) * 1e9 / int(time), rel=0.001)


def test_the_address_of_data_gets_a_name(kvmprof, installed_perf, compile_program):
    program = compile_program("spinner", "-pthread", "-static")
    installed_perf(*RECORD, "-e", "page-faults/period=1/u", "-d", program, 1)

    def named(tool, fields):
        return re.findall(rf"(?m)^ *\w+ \w+\+0x\w+ \({program}\)",
                          tool("script", "-F", fields).stdout)

    expected = named(installed_perf, "addr,sym,symoff,dso")
    assert expected and set(expected) <= set(named(kvmprof, "addr,addrsym"))
