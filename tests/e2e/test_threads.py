"""Worker threads change nothing in the output. This is also for ThreadSanitizer."""

import resource
from pathlib import Path

import pytest

from support import crafted
from support.recording import limit


@pytest.mark.parametrize("unwinder", ["builtin", "libunwind"])
def test_many_jobs_give_what_one_does(kvmprof, compile_program, spinner, unwinder):
    inlined = compile_program("inlined_calls", "-mno-omit-leaf-frame-pointer")
    # Enough for several batches, so that one is unwound while the next is read.
    kvmprof("record", "-z", "-e", "cpu-clock:u", "-F", 4000, "--call-graph", "dwarf",
            "sh", "-c", f"{inlined} & {spinner} 100 2; wait")
    for command in (["script"], ["report", "--stdio", "--sort", "dso,sym,srcline"]):
        words = [*command, "--inline", "--unwinder", unwinder]
        alone = kvmprof(*words, "--jobs=1").stdout
        assert "leaf" in alone and "(inlined)" in alone
        assert kvmprof(*words, "--jobs=2").stdout == alone == kvmprof(*words, "--jobs=7").stdout


@pytest.mark.parametrize("jobs", [1, 3])
def test_jobs_limits_the_threads(kvmprof, spinner, jobs):
    own_threads = int(b"__tsan_init" in kvmprof.path.read_bytes() and jobs > 1)  # the sanitizer's
    kvmprof("record", "-e", "cpu-clock:u", "-F", 10000, "--call-graph", "dwarf", spinner, 300)
    reader = kvmprof.popen("script", "--jobs", jobs)
    reader.stdout.read(1)  # the rest of its output waits for the pipe
    assert len(list(Path(f"/proc/{reader.pid}/task").iterdir())) == jobs + own_threads


def test_it_goes_on_when_no_thread_can_start(kvmprof, spinner, tmp_path):
    kvmprof("record", "-e", "cpu-clock:u", "--call-graph", "dwarf", spinner, 100)
    (tmp_path / "perf.data").chmod(0o644)
    # The limit does not bind root. LeakSanitizer would need a thread too.
    limited = dict(user="nobody", preexec_fn=limit(resource.RLIMIT_NPROC, 1),
                   env={"LSAN_OPTIONS": "detect_leaks=0"})
    for command in "report", "script":
        alone = kvmprof(command, "--jobs=1", **limited).stdout
        assert "leaf" in alone and kvmprof(command, "--jobs=4", **limited).stdout == alone


@pytest.fixture
def long_rounds(tmp_path):
    """Three CPUs' samples in turn, in rounds far larger than what the reader keeps in memory."""
    times = range(1, 120_001)
    with open(tmp_path / "perf.data", "wb") as file:
        file.write(crafted.start())
        for part in times[:60_000], times[60_000:]:
            file.writelines(crafted.sample(time, ip=time) for cpu in (2, 0, 1)
                            for time in part[cpu::3])
            file.write(crafted.ROUND)
    return times


def test_records_that_were_put_aside_come_back_in_order(kvmprof, long_rounds):
    output = kvmprof("script", "-G", "-F", "ip")
    assert [int(ip, 16) for ip in output.stdout.split()] == list(long_rounds)


def test_records_that_were_put_aside_and_then_cut_off_are_noted(kvmprof, long_rounds, tmp_path):
    reader = kvmprof.popen("script", "-G", "-F", "ip")
    first = reader.stdout.readline()
    (tmp_path / "perf.data").write_bytes(b"")
    ips = [int(ip, 16) for ip in (first + reader.stdout.read()).split()]
    assert "changed while it was read" in reader.stderr.read() and reader.wait() == 0
    assert ips == sorted(set(ips) & set(long_rounds)) and len(ips) < len(long_rounds)
