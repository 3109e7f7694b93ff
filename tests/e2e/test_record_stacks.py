"""What `record --call-graph` puts in the file. perf judges it."""

import re

import pytest

from support.recording import CLOCK, build_id, in_function, samples, summary

WHOLE = ["leaf", "outer", "work", "main"]
DWARF = ("--call-graph", "dwarf")


@pytest.fixture(scope="session")
def frameless(compile_program):
    return compile_program("spinner", "-pthread", "-fomit-frame-pointer")


def leaf_stacks(read):
    stacks = [sample.stack[:4] for sample in in_function("leaf", read)]
    assert len(stacks) > 20
    return stacks


def listed(perf):
    return dict(line.split()[::-1] for line in perf("buildid-list").stdout.splitlines())


@pytest.mark.parametrize("options, user", [
    ((*CLOCK, *DWARF), None),
    ((*CLOCK, *DWARF), "nobody"),
    ((*CLOCK, *DWARF, "-m", 32), None),  # copies wrap around the end of the buffer
    ((*CLOCK, "-z", "--call-graph", "dwarf,65528"), None),
    (("-e", "cpu-clock/freq=1000,call-graph=dwarf,stack-size=1001/"), None),
])
def test_perf_unwinds_stack_copies(kvmprof, perf, frameless, options, user):
    kvmprof("record", *options, frameless, 100, user=user)
    assert all(stack == WHOLE for stack in leaf_stacks(samples(perf, "--no-inline")))


def test_unfilled_part_of_a_copy_is_not_written(kvmprof, frameless, tmp_path):
    result = kvmprof("record", "-e", "cpu-clock:u", "--call-graph", "dwarf,65528", frameless, 100)
    assert (tmp_path / "perf.data").stat().st_size < summary(result.stderr).host * 20_000


def test_callers_files_count_as_hit(kvmprof, perf, compile_program):
    unused = compile_program("spinner", "-shared", "-fPIC", "-nostartfiles")
    program = compile_program("spinner", "-pthread", "-Wl,--no-as-needed", unused)
    kvmprof("record", *CLOCK, *DWARF, program, 50)
    assert listed(perf)[str(unused)] == build_id(unused)


def test_32_bit_process_has_its_own_vdso(kvmprof, perf, compile_program, tmp_path):
    kvmprof("record", *CLOCK, compile_program("spinner", "-pthread", "-m32", "-DLOOPS=1"), 200)
    ids = listed(perf)
    assert ids["[vdso32]"] != ids["[vdso]"]
    image = tmp_path / ".debug/[vdso]" / ids["[vdso32]"] / "vdso"
    assert image.read_bytes()[:5] == b"\x7fELF\x01" and build_id(image) == ids["[vdso32]"]

    def names():
        return set(re.findall(r"(\S+) \(\[vdso", kvmprof("script", "-F", "ip,sym,dso").stdout))
    assert "__kernel_vsyscall" in names()
    image.unlink()
    assert names() == {"[unknown]"}


@pytest.mark.parametrize("mode", ["fp", "dwarf"])
@pytest.mark.parametrize("half", ["user", "kernel"])
def test_one_half_of_each_stack(kvmprof, perf, may_sample_kernel, mode, half):
    kvmprof("record", *CLOCK, "--call-graph", mode, f"--{half}-callchains",
            "dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=2000")
    frames = [frame for sample in samples(perf, "--no-inline") for frame in sample.frames]
    assert {frame.dso == "[kernel.kallsyms]" for frame in frames} == {half == "kernel"}


@pytest.mark.parametrize("options, user", [
    (CLOCK, None), (CLOCK, "nobody"), ((*CLOCK, "-z", "-e", "page-faults"), None)])
def test_deferred_stacks_are_whole_in_the_file(kvmprof, perf, spinner, require, options, user):
    result = kvmprof("record", *options, "--call-graph", "fp,defer", "sh", "-c",
                     f"{spinner} 300 2; sleep 0.3; {spinner} 50", user=user)
    require("cannot defer" not in result.stderr, "the kernel cannot defer stacks", optional=True)
    assert "out of order" not in perf("script", "-f").stderr
    assert "too late" not in kvmprof("script").stderr
    read = samples(perf)
    assert len(read) == summary(result.stderr).host
    ticks = [sample for sample in read if sample.event.startswith("cpu-clock")]
    assert sum(stack[:3] == WHOLE[:3] for stack in leaf_stacks(ticks)) > 0.84 * len(ticks) > 400
    assert [sample.time for sample in read] == sorted((sample.time for sample in read), key=float)


def test_deferred_stack_follows_the_kernels(kvmprof, perf, may_sample_kernel):
    kvmprof("record", *CLOCK, "--call-graph", "fp,defer",
            "dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=4000")
    reads = [sample for sample in samples(perf) if "vfs_read" in sample.stack]
    whole = [sample for sample in reads if any("libc" in frame.dso for frame in sample.frames)]
    assert len(whole) > 0.9 * len(reads) > 0


@pytest.mark.parametrize("mode", ["fp,2", "fp,2,defer"])
def test_depth(kvmprof, perf, spinner, mode):
    kvmprof("record", *CLOCK, "--call-graph", mode, spinner, 50)
    assert all(stack == WHOLE[:2] for stack in leaf_stacks(samples(perf)))
