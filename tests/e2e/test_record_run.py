"""The options that shape a run of `record`: overwriting, limits, names, synthesis and builds."""

import os
import re
import shutil
import signal
import subprocess

import pytest

from support.debuginfod import Debuginfod
from support.recording import (build_id, finish, in_function, samples, start_recording, summary,
                               wait_until)

CPU = str(min(os.sched_getaffinity(0)))
USER_CLOCK = ("-e", "cpu-clock:u", "-F", "2000")
PAGE = 4096
SMALLEST_SAMPLE = 40


@pytest.fixture
def programs(spinner, tmp_path):
    for name in ("early", "late"):
        shutil.copy(spinner, tmp_path / name)


def record_shell(kvmprof, script, *options):
    """On one CPU, so that what -m keeps is the same on every machine. Gives stderr."""
    shell = kvmprof.popen("-c", f"read line; exec taskset -c {CPU} sh -c '{script}' >/dev/null",
                          executable="/bin/sh", stdin=subprocess.PIPE)
    recorder = start_recording(kvmprof, "-N", "-C", CPU, "-p", shell.pid, *options)
    finish(shell)
    return finish(recorder)


def finished_files(folder):
    return sorted(folder.glob("perf.data.2*"))


@pytest.mark.parametrize("options", [(), ("-z", "-g")])
def test_only_the_last_samples_are_kept_and_have_names(kvmprof, perf, programs, options):
    stderr = record_shell(kvmprof, "./early 50; exec ./late 250", *USER_CLOCK, "--overwrite", "-m1",
                          *options)
    kept = samples(perf)
    assert 20 < len(kept) == summary(stderr).host <= PAGE // SMALLEST_SAMPLE
    assert "overwrote" in stderr
    # Its exec and its maps lie long before the first sample that is kept.
    assert {sample.comm for sample in kept} == {"late"}
    assert len(in_function("leaf", kept)) == len(in_function("leaf", samples(kvmprof))) > 15


def test_a_pipe_gets_the_last_samples(kvmprof, installed_perf, spinner):
    piped = kvmprof("record", "-No-", *USER_CLOCK, "--overwrite", "-m1", spinner, "150", text=False)
    kept = samples(installed_perf, "-i-", input=piped.stdout)
    assert len(kept) == summary(piped.stderr).host >= len(in_function("leaf", kept)) > 15


@pytest.mark.parametrize("events", ["-e cpu-clock/overwrite/u,task-clock:u",
                                    "--overwrite -e cpu-clock:u,task-clock/no-overwrite/u"])
def test_terms_choose_what_is_overwritten(kvmprof, installed_perf, programs, events):
    record_shell(kvmprof, "./early 50; exec ./late 200", "-F2000", "-m1", *events.split())
    text = installed_perf("script", "-F", "comm,event,ip,sym").stdout
    assert set(re.findall(r"(\w+) +(cpu|task)-clock.* leaf", text)) == {
        ("early", "task"), ("late", "task"), ("late", "cpu")}


def test_counts_begin_with_the_first_sample_that_is_kept(kvmprof, installed_perf, spinner):
    waiting = kvmprof.popen("-c", f"exec taskset -c {CPU} {spinner} 400", executable="/bin/sh",
                            stdin=subprocess.PIPE)
    waiting.stdout.readline()
    recorder = start_recording(kvmprof, "-NC", CPU, "-p", waiting.pid, "-F2000", "--overwrite",
                               "-m1", "-e", "{cpu-clock,task-clock}:uS")
    finish(waiting), finish(recorder)
    text = installed_perf("script", "-F", "period,event").stdout
    assert 0 < sum(map(int, re.findall(r"(\d+) +task-clock", text))) < 200e6


def test_an_event_keeps_what_led_up_to_it(kvmprof, installed_perf, programs, tracefs, tmp_path):
    record_shell(kvmprof, "./early 150; mkdir here; exec ./late 200", *USER_CLOCK, "--overwrite",
                 "-m1", "--switch-output-event", "syscalls:sys_enter_mkdir")
    before, after = (installed_perf("script", "-i", file, "-F", "comm,event,ip,sym").stdout
                     for file in finished_files(tmp_path))
    assert "sys_enter_mkdir" in before.splitlines()[-1]
    assert set(re.findall(r"(\w+) +cpu-clock.* leaf", before)) == {"early"}
    assert set(re.findall(r"(\w+) +cpu-clock.* leaf", after)) == {"late"}


def test_an_event_switches_a_whole_recording(kvmprof, installed_perf, tracefs, tmp_path):
    stderr = kvmprof("record", "-N", *USER_CLOCK, "--switch-output-event=syscalls:sys_enter_mkdir",
                     "sh", "-c", "mkdir here; until [ -e perf.data.2* ]; do sleep .02; done").stderr
    first, second = (installed_perf("script", "-i", file, "-F", "event").stdout.split()
                     for file in finished_files(tmp_path))
    assert "syscalls:sys_enter_mkdir:" in set(first) - set(second)
    assert len(first + second) == summary(stderr).host


def test_signal_and_snapshot_write_what_is_kept(kvmprof, installed_perf, spinner, tmp_path):
    os.mkfifo(tmp_path / "ctl")
    busy = kvmprof.popen("-c", f"exec {spinner} 600000", executable="/bin/sh")
    busy.stdout.readline()
    recorder = start_recording(kvmprof, *USER_CLOCK, "-Np", busy.pid, "--overwrite", "-m1",
                               "--control=fifo:ctl", "--switch-output", "--switch-max-files=3")

    def let_it_work():
        def ticks():
            with open(f"/proc/{busy.pid}/stat") as stat:
                return int(stat.read().split()[13])
        start = ticks()
        wait_until(lambda: ticks() > start + 3)

    for count, ask in enumerate([lambda: recorder.send_signal(signal.SIGUSR2),
                                 lambda: (tmp_path / "ctl").write_text("snapshot\n")]):
        let_it_work()
        ask()
        wait_until(lambda: len(finished_files(tmp_path)) > count)
    let_it_work()
    recorder.send_signal(signal.SIGINT)
    busy.kill()
    stderr = finish(recorder)
    by_file = [samples(installed_perf, "-i", file) for file in finished_files(tmp_path)]
    assert len(by_file) == 3 and all(in_function("leaf", kept) for kept in by_file)
    times = [float(sample.time) for kept in by_file for sample in kept]
    assert times == sorted(times) and len(times) == summary(stderr).host


def test_waits_are_overwritten_too(kvmprof, installed_perf, programs, may_sample_kernel):
    script = "sleep 0.01; ./early 200; cp /bin/sleep napper; ./napper 0.1"
    kvmprof("record", "-N", "--off-cpu", "--overwrite", "-m1", "sh", "-c", script)
    text = installed_perf("script", "-GF", "comm,period,event").stdout
    assert sum(map(int, re.findall(r"napper +(\d+) +offcpu", text))) >= 90e6


def test_size_limit_ends_the_recording(kvmprof, installed_perf, spinner, tmp_path):
    stderr = kvmprof("record", "-N", *USER_CLOCK, "--max-size=24K", spinner, "600000",
                     status=128 + signal.SIGTERM).stderr
    assert "size limit" in stderr and (tmp_path / "perf.data").stat().st_size >= 24 << 10
    assert len(samples(installed_perf)) == summary(stderr).host


@pytest.mark.parametrize("options", [(), ("--overwrite",)])
def test_the_name_gets_the_time(kvmprof, installed_perf, spinner, tmp_path, options):
    stderr = kvmprof("record", "-N", *USER_CLOCK, "--timestamp-filename", *options, spinner,
                     "20").stderr
    (name,) = os.listdir(tmp_path)
    assert re.fullmatch(r"perf\.data\.\d{16}", name) and stderr.endswith(f" {name}\n")
    assert in_function("leaf", samples(installed_perf, "-i", name))


@pytest.mark.parametrize("synth", ["no", "task", "mmap", "cgroup,task", "all"])
def test_synthesis_is_perfs(kvmprof, installed_perf, spinner, synth):
    waiting = kvmprof.popen("-c", f"exec {spinner} 1", executable="/bin/sh", stdin=subprocess.PIPE)
    waiting.stdout.readline()

    def described_by(tool, name):
        tool("record", "-BNo", name, *USER_CLOCK, "--no-bpf-event", "--synth", synth,
             "-p", waiting.pid, "true", status=None)
        text = installed_perf("script", "-i", name, "--show-task-events",
                              "--show-mmap-events").stdout
        return set(re.findall(rf"PERF_RECORD_(COMM|MMAP2)\b.*\b{waiting.pid}/", text))

    assert described_by(kvmprof, "ours") == described_by(installed_perf, "theirs")


def test_which_builds_are_listed(kvmprof, installed_perf, spinner, tmp_path):
    def listed(*options):
        kvmprof("record", "-e", "dummy:u", *options, spinner, "1")
        header = installed_perf("report", "--header-only").stdout
        has_table = "BUILD_ID" not in re.search("missing features:.*", header)[0]
        return installed_perf("buildid-list").stdout if has_table else None

    assert listed("-B") is None and not (tmp_path / ".debug").exists()
    assert build_id(spinner) not in listed("-N")
    assert build_id(spinner) in listed("--buildid-all")
    assert list(tmp_path.glob(f".debug/**/{build_id(spinner)}/elf"))


def test_debug_files_are_fetched_into_the_cache(kvmprof, spinner, tmp_path):
    subprocess.run(["strip", "-o", tmp_path / "bare", spinner], check=True)
    shutil.copy(spinner, tmp_path / "served")
    with Debuginfod() as server:
        server.take(build_id(spinner), "debuginfo", tmp_path / "served")
        kvmprof("record", *USER_CLOCK, f"--debuginfod={server.url}", "./bare", "30",
                env={"DEBUGINFOD_CACHE_PATH": str(tmp_path / "downloads")})
    shutil.rmtree(tmp_path / "downloads")
    assert in_function("leaf", samples(kvmprof))


def test_real_time_is_for_the_recorder_alone(kvmprof, require):
    require(subprocess.run(["chrt", "-f", "7", "true"]).returncode == 0, "needs real time",
            optional=True)
    told = kvmprof("record", "-Nr7", *USER_CLOCK, "sh", "-c", "chrt -p $PPID; chrt -p $$").stdout
    assert re.findall(r"policy: (\w+)|priority: (\d+)", told) == [
        ("SCHED_FIFO", ""), ("", "7"), ("SCHED_OTHER", ""), ("", "0")]


def test_verbose_tells_what_is_opened_and_tuning_is_accepted(kvmprof):
    stderr = kvmprof("record", "-Nvv", *USER_CLOCK, "--affinity=cpu", "--mmap-flush", "1M",
                     "--threads", "--num-thread-synthesize=2", "--proc-map-timeout", "9",
                     "--tail-synthesize", "--timestamp-boundary", "true").stderr
    assert kvmprof("evlist", "-v").stdout in stderr and "recording 1 thread on" in stderr


@pytest.mark.parametrize("options, status, cause", [
    ("--dry-run -e cpu-clock", 0, ""), ("--dry-run -e none", 2, "none"),
    ("--dry-run --switch-output-event none", 2, "none"), ("--max-size big", 2, "100M"),
    ("--synth some", 2, "mmap"), ("-B --buildid-all", 2, "contradicts"),
    ("-N --debuginfod", 2, "cache"), ("--vmlinux /bin/true", 1, "not the running kernel"),
    ("--kcore -o-", 2, "folder"), ("--timestamp-filename -o-", 1, "regular file"),
    ("--overwrite --switch-output=1M", 2, "SIZE"), ("-r 100", 2, "99")])
def test_these_start_nothing(kvmprof, tmp_path, options, status, cause):
    assert cause in kvmprof("record", *options.split(), "touch", "ran", status=status).stderr
    assert not os.listdir(tmp_path)
