"""The options of `record` that shape events: against perf's attrs, and on a known program."""

import re
import subprocess
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from support.recording import (CLOCK, finish, record_series, samples, start_recording, summary,
                               wait_until)
from support.tool import Tool

pytestmark = pytest.mark.usefixtures("may_sample_kernel")

CLOSE = ("-e", "syscalls:sys_enter_close")
SHAPE = re.compile(
    r"\b(sample_type|read_format|inherit|inherit_stat|exclude_user|exclude_kernel|bp_type|freq"
    r"|sample_freq \}|wakeup_watermark \}|config[12] \}|sample_regs_\w+): (\S+?)(?:,|$)")


@pytest.fixture(scope="module")
def program(compile_program):
    return compile_program("known_accesses", "-no-pie")


@pytest.fixture(scope="module")
def address(program):
    lines = subprocess.run(["nm", program], capture_output=True, text=True, check=True).stdout
    return {name: int(value, 16) for value, name in re.findall(r"(?m)^(\w+) . (\w+)$", lines)}


@pytest.fixture
def breakpoints(kvmprof, require):
    result = kvmprof("record", "-N", "-o", "/dev/null", "-e", "mem:0x1000", "true", status=None)
    require("cannot sample it" not in result.stderr, "no breakpoints here", optional=True)


def shape(perf):
    return dict(SHAPE.findall(perf("evlist", "-v").stdout.splitlines()[0]))


@pytest.mark.parametrize("options", [
    "-e cpu-clock -W --phys-data --data-page-size --code-page-size --sample-identifier",
    "-e cpu-clock -I --user-regs=ax,R15 --no-buffering --running-time",
    "-e cpu-clock -Isp,ip --user-regs -s --all-kernel",
    "-e cpu-clock:k --all-user -n",
    "-e cpu-clock --user-regs=ax --call-graph dwarf -d",
    "-e cpu-clock --per-thread -T",
    "-e mem:0x1000",
    "-e mem:4096:x -c 3",
    "-e mem:0x1000/8:w:u",
])
def test_attrs_are_perfs(kvmprof, installed_perf, require, breakpoints, options):
    require(installed_perf.is_the_model, "the attrs are those of perf 6.1", optional=True)
    installed_perf("record", "-o", "perf.data", "-B", "--no-bpf-event", *options.split(), "true")
    expected = shape(installed_perf)
    kvmprof("record", "-N", *options.split(), "true")
    assert "sample_type" in expected and shape(installed_perf) == expected


def test_perf_reads_samples_with_every_field(kvmprof, perf, spinner):
    result = kvmprof("record", "-N", *CLOCK, "--call-graph", "dwarf", "-d", "-W", "-I",
                     "--user-regs", "--phys-data", "--data-page-size", "--code-page-size",
                     "--transaction", "--running-time", spinner, 50)
    assert "registers" not in result.stderr
    lines = perf("script", "-G", "-F", "ip,sym,iregs,code_page_size").stdout.splitlines()
    assert len(lines) == summary(result.stderr).host
    in_leaf = [line.split() for line in lines if " leaf " in line]
    assert in_leaf and all(f"IP:0x{words[0]}" in words and "4K" in words for words in in_leaf)


def test_breakpoints_count_each_access(kvmprof, perf, program, address, breakpoints):
    data, code = address["watched"], address["called"]
    kvmprof("record", "-N", "-e", f"mem:{data:#x}/8:w/name=writes/u,mem:{data}/name=all/u",
            "-e", f"mem:{code:#x}:x", program)
    assert Counter((sample.event, *sample.stack) for sample in samples(perf)) == {
        ("writes", "writer"): 5, ("all", "writer"): 5, ("all", "reader"): 3,
        (f"mem:{code:#x}:x", "called"): 4}


def test_there_are_four_debug_registers(kvmprof, address, breakpoints):
    events = [f"mem:{address['watched'] + 8 * i}/8:w:u" for i in range(5)]
    kvmprof("record", "-N", "-e", ",".join(events[:4]), "true")
    assert "debug registers" in kvmprof("record", "-e", ",".join(events), "true", status=1).stderr


@pytest.mark.parametrize("option, field", [("-Idi,si", "iregs"), ("--user-regs=SI,DI", "uregs")])
def test_registers_hold_the_arguments(kvmprof, perf, program, address, breakpoints, option, field):
    kvmprof("record", "-N", "-e", f"mem:{address['called']}:x", option, program)
    assert [line.split()[-2:] for line in perf("script", "-F", field).stdout.splitlines()] == [
        ["SI:0xabcd", f"DI:{number:#x}"] for number in range(4)]


def test_filters_add_up_and_keep_to_their_events(kvmprof, installed_perf, program, tracefs):
    kvmprof("record", "-N", *CLOSE, "--filter", "fd >= 703 || fd == 700", "--filter", "fd < 706",
            "-e", "syscalls:sys_exit_close", "--filter=ret < 0", "sh", "-c", f"{program}; true")
    text = installed_perf("script", "-F", "event,trace").stdout
    assert [int(fd, 16) for fd in re.findall(r"fd: (\w+)", text)] == [700, 703, 704, 705]
    assert text.count("sys_exit_close") == 10


def test_exclude_perf_leaves_out_every_thread_of_ours(kvmprof, installed_perf, tracefs):
    def threads(options=""):
        with closing(Tool(Path("/bin/sh"), kvmprof.folder)) as shell:
            shell("-c", f"exec {kvmprof.path} record -N -p $$ -e syscalls:sys_enter_poll,syscalls:"
                  f"sys_exit_poll {options} -e cpu-clock -F 20000 -m 1 sleep 0.5")
        lines = installed_perf("script", "-F", "tid,event").stdout.splitlines()
        return {line.split()[0] for line in lines if "poll" in line}
    assert len(threads()) > 1  # both the main thread and the one for the rings call poll
    assert threads("--exclude-perf") == set()


def test_group_takes_all_events(kvmprof, perf):
    kvmprof("record", "-N", "--group", "-e", "cpu-clock", "-e", "{faults,cs}", "true")
    assert perf("evlist", "-g").stdout.split() == ["{cpu-clock,faults,cs}"]


def test_counts_of_threads_without_samples(kvmprof, installed_perf, program, address, breakpoints):
    result = kvmprof("record", "-N", "-n", "-s", "-e", f"faults,mem:{address['called']}:x",
                     "sh", "-c", f"{program}; {program}; true")
    assert summary(result.stderr) == (0, 0, 0)
    counts = Counter()
    dump = installed_perf("report", "-D").stdout
    for tid, count in re.findall(r"PERF_RECORD_READ: \d+ (\d+) mem:\S+ (\d+)", dump):
        counts[tid] += int(count)
    assert [count for count in counts.values() if count] == [4, 4]


def test_per_thread_follows_no_children(kvmprof, program, address, breakpoints):
    command = ("-N", "-e", f"mem:{address['called']}:x:u", "sh", "-c", f"{program}; exec {program}")
    assert summary(kvmprof("record", *command).stderr).host == 8
    assert summary(kvmprof("record", "--per-thread", *command).stderr).host == 4


def test_waits_keep_their_own_shape(kvmprof, perf):
    kvmprof("record", "-N", "--off-cpu", "--all-user", "-n", "-W", "-I", "--running-time",
            "sleep", 0.1)
    waits = samples(perf, "-F", "-iregs,-weight")
    assert {sample.event for sample in waits} == {"offcpu-time"}
    assert sum(sample.period for sample in waits) > 0.09e9


def test_each_file_of_a_series_has_the_fields(kvmprof, installed_perf, spinner, tmp_path):
    record_series(kvmprof, 2, "-N", "-e", "{cpu-clock,faults}:S", "--running-time", "-Iip",
                  "-F", 1000, "--no-buffering", "--switch-output", "8K", spinner, 600_000)
    files = sorted(tmp_path.glob("perf.data.2*"))
    assert len(files) > 1
    for file in files[:2]:
        assert " IP:0x" in installed_perf("script", "-i", file, "-F", "iregs").stdout


def test_unbuffered_samples_reach_the_file(kvmprof, program, address, breakpoints):
    recorder = start_recording(kvmprof, "-N", "--no-buffering", "-e", f"mem:{address['called']}:x",
                               "sh", "-c", f"{program}; cat", stdin=subprocess.PIPE)
    wait_until(lambda: kvmprof("script", status=None).stdout.count("called") == 4)
    finish(recorder)


@pytest.mark.parametrize("options, status, message", [
    (["-e", "cpu-clock", "-b"], 1, "keeps its last branches"),
    (["-e", "cpu-clock/branch_type='any_call,u'/"], 1, "keeps its last branches"),
    (["-e", "cpu-clock", "--call-graph", "lbr"], 1, "keeps its last branches"),
    (["-b", "--call-graph", "lbr"], 2, "give one"),
    (["-j", "sideways"], 2, "any_call"),
    (["-I?"], 2, "available registers: AX BX CX DX SI DI BP SP IP FLAGS CS SS R8 R9"),
    (["--user-regs=ax,ds"], 2, "no register 'ds'"),
    (["-e", "cpu-clock", "-Ixmm0"], 1, "XMM"),
    (["--all-user", "--all-kernel"], 2, "give one"),
    (["--filter", "fd > 1", *CLOSE], 2, "must follow"),
    (["-e", "cpu-clock", "--exclude-perf"], 2, "cpu-clock is none"),
    ([*CLOSE, "--filter", "no_such_field > 1"], 1, "no_such_field"),
    (["--strict-freq", "-F", 2**31], 1, "perf_event_max_sample_rate"),
    (["--per-thread", "--inherit"], 2, "give one"),
    (["-e", "mem:0x1001/8:w"], 1, "multiple of that length"),
    (["-e", "mem:0x1000:r"], 1, "w or rw"),
])
def test_refusal_says_why(kvmprof, tmp_path, tracefs, options, status, message):
    assert message in kvmprof("record", *options, "touch", "ran", status=status).stderr
    assert not (tmp_path / "ran").exists()
