"""`record` when things go wrong: overload, limits, missing rights and files that change."""

import os
import pwd
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.recording import (CLOCK, build_id, finish, in_function, limit, samples,
                               start_recording, summary, wait_until)


def cached(folder, identity, name="elf"):
    return folder / ".debug/.build-id" / identity[:2] / identity[2:] / name


@pytest.fixture
def paranoid(require):
    level = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    require(level == 2, "kernel.perf_event_paranoid is not 2", optional=True)


@pytest.mark.parametrize("script, status", [("exit 7", 7), ("kill -USR1 $$", 128 + signal.SIGUSR1)])
def test_exit_status_is_the_commands(kvmprof, script, status):
    kvmprof("record", "sh", "-c", script, status=status)


def test_command_gets_our_signals_limits_and_descriptors(kvmprof):
    script = ["sh", "-c", "grep -E 'Sig(Blk|Ign)' /proc/self/status; ulimit -n; ls /proc/self/fd"]
    lower = limit(resource.RLIMIT_NOFILE, 100, 1000)
    alone = subprocess.run(script, capture_output=True, text=True, preexec_fn=lower)
    assert kvmprof("record", *script, preexec_fn=lower).stdout == alone.stdout


def test_fifo_is_written_in_place(kvmprof, perf, spinner, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    recorder = kvmprof.popen("record", *CLOCK, "-o", "fifo", spinner, 50)
    stream = (tmp_path / "fifo").read_bytes()
    finish(recorder)
    assert (tmp_path / "fifo").is_fifo()
    assert in_function("leaf", samples(perf, "-i", "-", input=stream))


def test_closed_pipe_stops_the_recording(kvmprof, spinner):
    recorder = kvmprof.popen("record", "-o", "-", spinner, 100000)
    assert recorder.stderr.readline()
    recorder.stdout.close()
    assert recorder.wait(60) == 128 + signal.SIGPIPE
    assert "pipe" not in recorder.stderr.read()


def test_overload_drops_samples_but_no_process(kvmprof, perf, spinner):
    script = f"kill -STOP $PPID; {spinner} 300; /bin/true; kill -CONT $PPID"
    stderr = kvmprof("record", *CLOCK, "-m", 1, "sh", "-c", script).stderr
    assert summary(stderr).lost > 50 and "raise -m" in stderr
    text = perf("script", "--show-task-events", "--show-lost-events").stdout
    assert "PERF_RECORD_COMM exec: true:" in text
    told = [int(line.split()[-1]) for line in text.splitlines() if "PERF_RECORD_LOST" in line]
    assert sum(told) == summary(stderr).lost


@pytest.mark.parametrize("events", ["cpu-clock", "cpu-clock,task-clock"])
def test_reports_have_the_total_of_lost_samples(kvmprof, perf, spinner, events):
    """The first loss is told by the kernel, and the second only counted."""
    stall = f"kill -STOP $PPID; {spinner} 300; kill -CONT $PPID"
    stderr = kvmprof("record", "-e", events, "-F", 1000, "-m", 1, "sh", "-c",
                     f"{stall}; {spinner} 100; {stall}").stderr
    lost = int(re.search(r"lost (\d+) samples", stderr)[1])
    for reader in (kvmprof, perf):
        assert f"# Total Lost Samples: {lost}\n" in reader("report", "--stdio").stdout
    assert f" {summary(stderr).lost} records " in kvmprof("report", "--stdio").stderr


def test_a_stalled_output_costs_no_samples_until_memory_is_full(kvmprof, spinner, tmp_path):
    """The samples take 1 MB, and are read only after the last. Memory holds eight buffers a CPU."""
    def lost_share(buffer):
        (tmp_path / "done").unlink(missing_ok=True)
        recorder = kvmprof.popen("record", *CLOCK, "--call-graph=dwarf,1024", "-m", buffer, "-o",
                                 "-", "sh", "-c", f"{spinner} 800; touch done")
        wait_until((tmp_path / "done").exists)
        recorder.stdout.buffer.read()
        counts = summary(recorder.stderr.read())
        return counts.lost / (counts.lost + counts.host)

    assert lost_share("512K") == 0
    assert lost_share("8K") > 0.2 or os.cpu_count() > 4


def test_it_records_when_no_thread_can_start(kvmprof, perf, spinner, paranoid):
    """The samples fill the buffers more than once, and the limit on processes is already passed."""
    target = subprocess.Popen([spinner, "1500"], user="nobody", stdout=subprocess.DEVNULL,
                              stdin=subprocess.PIPE, group=pwd.getpwnam("nobody").pw_gid)
    recorder = start_recording(kvmprof, *CLOCK, "-m", 2, "-p", target.pid, user="nobody",
                               preexec_fn=limit(resource.RLIMIT_NPROC, 1),
                               env={"LSAN_OPTIONS": "detect_leaks=0"})
    target.stdin.close()
    stderr = finish(recorder)
    assert target.wait() == 0
    assert summary(stderr).host > 500 and in_function("leaf", samples(perf))


@pytest.mark.parametrize("given, taken", [(0, -10), (5, 5)])
def test_whole_cpus_are_recorded_ahead_of_the_load(kvmprof, require, given, taken):
    def be_nice():
        os.setpriority(os.PRIO_PROCESS, 0, given)

    may = subprocess.run(["nice", "-n", "-39", "nice"], capture_output=True).stdout == b"-20\n"
    require(may, "priorities may not be raised", optional=True)
    result = kvmprof("record", "-a", "-N", "-o", "/dev/null", "sh", "-c",
                     "nice; cut -d' ' -f19 /proc/$PPID/stat", preexec_fn=be_nice)
    assert result.stdout.split() == [str(given), str(taken)]


def test_ordinary_user_gets_stacks(kvmprof, perf, spinner, paranoid):
    stderr = kvmprof("record", "-g", spinner, 100, user="nobody").stderr
    assert "user space only: kernel.perf_event_paranoid is 2" in stderr
    read = samples(perf)
    assert read[0].event.endswith(":u")
    assert ["leaf", "outer", "work", "main"] in [sample.stack[:4] for sample in read]


@pytest.mark.parametrize("options, remedy", [(["-a"], "paranoid=0"),
                                             (["-e", "cpu-clock:k"], "paranoid=1")])
def test_ordinary_user_is_told_the_limit(kvmprof, paranoid, options, remedy):
    stderr = kvmprof("record", *options, "true", user="nobody", status=1).stderr
    assert "kernel.perf_event_paranoid is 2" in stderr and remedy in stderr


def test_buffers_shrink_to_the_lock_limit(kvmprof, spinner, paranoid):
    stderr = kvmprof("record", spinner, 50, user="nobody",
                     preexec_fn=limit(resource.RLIMIT_MEMLOCK, 0)).stderr
    assert "kernel.perf_event_mlock_kb is" in stderr and summary(stderr).host > 0


def test_soft_descriptor_limit_is_raised_and_hard_one_named(kvmprof):
    kvmprof.require_no_sanitizer("UBSan needs spare descriptors to check an object's type")
    events = ["-e", ",".join(["cpu-clock"] * 20), "true"]
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    kvmprof("record", *events, preexec_fn=limit(resource.RLIMIT_NOFILE, 16, hard))
    result = kvmprof("record", *events, status=1, preexec_fn=limit(resource.RLIMIT_NOFILE, 16))
    assert "open files is 16" in result.stderr and "ulimit -n" in result.stderr


def test_only_what_was_hit_is_listed_and_cached(kvmprof, perf, compile_program, tmp_path,
                                                may_sample_kernel):
    unused = compile_program("spinner", "-shared", "-fPIC", "-nostartfiles")
    program = compile_program("spinner", "-pthread", "-Wl,--no-as-needed", unused)
    kvmprof("record", *CLOCK, program, 50)
    listed = dict(line.split()[::-1] for line in perf("buildid-list").stdout.splitlines())
    assert listed[str(program)] == build_id(program)
    assert str(unused) in perf("script", "--show-mmap-events").stdout
    assert str(unused) not in listed and not cached(tmp_path, build_id(unused)).exists()
    assert cached(tmp_path, build_id(program)).read_bytes() == program.read_bytes()
    assert build_id(cached(tmp_path, listed["[vdso]"], "vdso")) == listed["[vdso]"]
    assert " T _etext\n" in cached(tmp_path, listed["[kernel.kallsyms]"], "kallsyms").read_text()


def test_no_cache(kvmprof, perf, spinner, tmp_path):
    kvmprof("record", *CLOCK, "-N", spinner, 50)
    assert not (tmp_path / ".debug").exists()
    assert build_id(spinner) in perf("buildid-list").stdout


def test_deleted_program_keeps_its_names(kvmprof, perf, spinner, tmp_path):
    shutil.copy(spinner, tmp_path / "program")
    kvmprof("record", *CLOCK, "sh", "-c", "./program 200; rm program")
    assert len(in_function("leaf", samples(perf))) > 100


@pytest.mark.parametrize("replace", ["mv", "cp"])
def test_replacement_has_its_own_names(kvmprof, compile_program, spinner, tmp_path, replace):
    shutil.copy(spinner, tmp_path / "program")
    shutil.copy(compile_program("spinner", "-pthread", "-DLEAF=newer"), tmp_path / "update")
    kvmprof("record", *CLOCK, "sh", "-c", f"./program 900; {replace} update program; ./program 200")
    script = kvmprof("script", "-F", "pid,ip,sym").stdout
    names = {}
    for pid, _, name in (line.split()[:3] for line in script.splitlines()):
        if name in ("leaf", "newer"):
            names.setdefault(name, set()).add(pid)
    assert len(names["newer"]) == 1 and len(names["leaf"]) == 1 and names["leaf"] != names["newer"]
