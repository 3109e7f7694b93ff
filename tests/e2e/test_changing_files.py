"""Programs that change or vanish get their own names, or none. kvmprof is the reader."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.recording import (
    CLOCK, build_id, finish, in_function, samples, start_recording, wait_until)
from support.tool import Tool

REPLACE = "./program 300; mv update program; ./program 100"
NO_ID = "-Wl,--build-id=none"


@pytest.fixture
def install(compile_program, tmp_path):
    """Puts `program` and `update` in place. Their hot functions are `leaf` and `newer`."""
    def copy(*flags):
        shutil.copy(compile_program("spinner", "-pthread", *flags), tmp_path / "program")
        shutil.copy(compile_program("spinner", "-pthread", "-DLEAF=newer", *flags),
                    tmp_path / "update")
    return copy


@pytest.fixture
def late_threads(compile_program, tmp_path):
    shutil.copy(compile_program("late_threads", "-pthread"), tmp_path / "program")
    tool = Tool(tmp_path / "program", tmp_path)

    def start(mode):
        process = tool.popen(mode, stdin=subprocess.PIPE)
        assert process.stdout.readline() == "ready\n"
        return process
    yield start
    tool.close()


def hot_names(kvmprof, *arguments, **options):
    """The name that most samples of each run of `program` have, in the order of the runs."""
    runs = {}
    for sample in samples(kvmprof, *arguments, **options):
        if sample.frames and "/program" in sample.frames[0].dso:
            runs.setdefault(sample.pid, []).append(sample.stack[0])
    return [max(set(names), key=names.count) for names in runs.values()]


def record(tool, *arguments, pipe=False, **options):
    """Leaves perf.data in either form."""
    if pipe:
        stream = tool("record", *CLOCK, "-o", "-", *arguments, text=False, **options).stdout
        (tool.folder / "perf.data").write_bytes(stream)
    else:
        tool("record", *CLOCK, "-o", "perf.data", *arguments, **options)


@pytest.mark.parametrize("options, pipe, user", [
    ([], False, None), ([], False, "nobody"), ([], True, None), (["--buildid-mmap"], False, None),
    (["--call-graph", "dwarf"], False, None)])
def test_two_programs_at_one_path(kvmprof, install, options, pipe, user):
    install()
    record(kvmprof, *options, "sh", "-c", REPLACE + "; rm program", pipe=pipe, user=user)
    assert hot_names(kvmprof) == ["leaf", "newer"]


@pytest.mark.parametrize("pipe", [False, True])
def test_without_the_cache_the_old_program_has_no_names(kvmprof, install, pipe):
    install()
    record(kvmprof, "-N", "sh", "-c", REPLACE, pipe=pipe)
    assert hot_names(kvmprof) == ["[unknown]", "newer"]
    assert "build id" in kvmprof("script").stderr


def test_without_build_ids_the_old_program_has_no_names(kvmprof, install):
    install(NO_ID)
    record(kvmprof, "sh", "-c", REPLACE)
    assert hot_names(kvmprof) == ["[unknown]", "newer"]
    assert "has been replaced" in kvmprof("script").stderr


def test_program_deleted_before_it_starts(kvmprof, install):
    install()
    record(kvmprof, "sh", "-c", "exec 3<program; mv update program; /proc/self/fd/3 200")
    assert hot_names(kvmprof) == ["leaf"]


def test_live_reader_names_a_deleted_program(kvmprof, install, tmp_path):
    install()
    os.utime(tmp_path / "program", (0, 0))  # too old to be copied just in case
    recorder = kvmprof.popen("record", *CLOCK, "-o", "-", "sh", "-c",
                             "exec 3<program; rm program; /proc/self/fd/3 1000")
    assert hot_names(kvmprof, "-i", "-", stdin=recorder.stdout) == ["leaf"]


def test_container_that_ends_first(kvmprof, install, require):
    require(subprocess.run(["unshare", "--mount", "true"]).returncode == 0, "namespaces need root")
    install()
    record(kvmprof, "sh", "-c", """
        mkdir box; cp update box/program
        unshare --mount sh -c 'mount -t tmpfs box box && cp program box && box/program 300'
        box/program 100""")
    assert hot_names(kvmprof) == ["leaf", "newer"]


@pytest.mark.parametrize("deleted", [False, True])
def test_process_without_its_main_thread(kvmprof, late_threads, tmp_path, deleted):
    process = late_threads("headless")
    wait_until(lambda: "zombie" in Path(f"/proc/{process.pid}/status").read_text())
    if deleted:
        (tmp_path / "program").unlink()
    recorder = start_recording(kvmprof, *CLOCK, "-p", process.pid)
    finish(process)
    finish(recorder)
    assert hot_names(kvmprof) == ["leaf"]


def test_main_thread_ends_during_the_recording(kvmprof, compile_program, tmp_path):
    shutil.copy(compile_program("late_threads", "-pthread"), tmp_path / "program")
    record(kvmprof, "sh", "-c", "./program headless; rm program")
    assert hot_names(kvmprof) == ["leaf"]


def test_thread_that_starts_while_attaching_is_sampled_once(kvmprof, late_threads, tmp_path):
    process = late_threads("racing")
    recorder = kvmprof.popen("record", *CLOCK, "-p", process.pid)
    print(recorder.pid, file=process.stdin, flush=True)
    assert process.stdout.readline() == "started\n"
    wait_until((tmp_path / "perf.data").exists)
    finish(process)
    finish(recorder)
    assert 100 < len(in_function("leaf", samples(kvmprof))) < 330


@pytest.mark.parametrize("pipe", [False, True])
def test_perfs_recording_of_two_programs_at_one_path(kvmprof, perf, install, pipe):
    install()
    record(perf, "--no-bpf-event", "sh", "-c", REPLACE, pipe=pipe)
    assert hot_names(kvmprof) == ["[unknown]", "newer"]
    # A later perf has a build id in each map, so that the note can name the lost build.
    note = "no symbols for some samples" if perf.is_the_model else "was recorded; put that build"
    assert note in kvmprof("script").stderr


def test_perfs_recording_of_a_deleted_program(kvmprof, perf, install):
    install()
    record(perf, "--no-bpf-event", "-N", "sh", "-c",
           "exec 3<program; mv update program; /proc/self/fd/3 200")
    assert hot_names(kvmprof) == ["[unknown]"]


def test_perfs_build_id_outlives_a_reinstallation(kvmprof, perf, install, tmp_path):
    install()
    record(perf, "--no-bpf-event", "-N", "./program", 100)
    identity = build_id(tmp_path / "program")
    shutil.copy(tmp_path / "program", tmp_path / "update")
    (tmp_path / "update").rename(tmp_path / "program")
    assert identity in kvmprof("buildid-list", "-H").stdout and hot_names(kvmprof) == ["leaf"]
