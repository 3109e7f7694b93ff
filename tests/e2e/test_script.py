"""`script` beside perf's, byte for byte where that is perf 6.1."""

import subprocess

import pytest

from support.parse import report_counts, script_samples

RECORD = ("record", "-N", "--no-bpf-event", "-o", "perf.data")


@pytest.fixture
def known_calls(perf, compile_program):
    program = compile_program("known_calls", "-O0", "-no-pie")
    perf(*RECORD, "-e", "cpu-clock:u", program)
    listing = subprocess.run(["nm", program], capture_output=True, text=True, check=True).stdout
    return {words[2]: int(words[0], 16) for words in map(str.split, listing.splitlines())
            if len(words) == 3}


def assert_same(kvmprof, perf, *options):
    expected = perf("script", *options).stdout
    assert expected
    perf.assert_same(kvmprof("script", *options).stdout, expected, options)


def test_fields_and_stacks(kvmprof, perf, compile_program):
    program = compile_program("spinner", "-pthread", "-static")
    perf(*RECORD, "-e", "cpu-clock:u", "-g", "--user-callchains", "-d", "--sample-cpu", program, 50)
    # Names in the vdso and the PLT are left out: perf lacks some that kvmprof has.
    ours = ("-S", "leaf,outer,work")
    for options in ([], ["-G"], ["--ns"], ["-F", "+pid,+misc,+addr"], ["-F", "-period,-symoff"],
                    ["-F", "comm,ip,sym"], ["-F", "ip,dso", "-G"], ["-F", "sw:tid,time,cpu"]):
        assert_same(kvmprof, perf, *ours, *options)


def test_side_band_records(kvmprof, perf):
    perf(*RECORD, "-e", "cpu-clock:u", "--switch-events", "sh", "-c", "sleep 0.01; sleep 0.01")
    for kind in ("task", "mmap", "switch"):
        assert_same(kvmprof, perf, f"--show-{kind}-events", "-F", "comm,pid,tid,time,misc")


def test_tracepoints(kvmprof, perf, tracefs, may_sample_kernel):
    perf(*RECORD, "-e", "sched:sched_process_*", "-e", "sched:sched_switch", "sh", "-c",
         "sleep 0.01; true")
    assert_same(kvmprof, perf)


def test_time_ranges(kvmprof, perf, known_calls):
    times = [sample.time for sample in script_samples(perf("script", "--ns").stdout)]
    for span in (f"{times[10]},{times[20]}", f",{times[5]}", f"{times[-5]},",
                 f"{times[1]},{times[2]} {times[8]},{times[9]}"):
        assert_same(kvmprof, perf, "-F", "time,ip", "--time", span)


def test_symbols_are_chosen_by_name_start_or_own_address(kvmprof, perf, known_calls):
    everything = [sample.frames[0] for sample in script_samples(perf("script").stdout)]

    def chosen(*options):
        return [sample.frames[0] for sample in script_samples(kvmprof("script", *options).stdout)]

    in_add = [frame for frame in everything if frame.symbol == "add"]
    assert in_add and chosen("-S", "add") == in_add
    assert chosen("-S", f"{known_calls['add']:x}") == in_add
    hot = next(frame.ip for frame in everything
               if frame.symbol == "spin" and frame.ip != known_calls["spin"])
    assert chosen("-S", f"add,{hot:#x}") == [
        frame for frame in everything if frame.symbol == "add" or frame.ip == hot]
    for size in (1, 16):
        start = hot - 8
        assert chosen("-S", f"{start:x}", "--addr-range", size) == [
            frame for frame in everything if start <= frame.ip < start + size]
    assert report_counts(kvmprof("report", "-n", "-S", "add").stdout) == {"add": len(in_add)}


def test_a_field_that_was_not_recorded_is_an_error(kvmprof, known_calls):
    assert "'cpu'" in kvmprof("script", "-F", "cpu", status=1).stderr
    assert "--sample-cpu" in kvmprof("script", "-C", "0", status=1).stderr
