"""DWARF stacks of a program whose calls are known, however it was built."""

import os
import re
import shutil
import subprocess

import pytest

from support.parse import script_samples, stop_reasons

CALLERS = ["middle", "outer", "main"]
NO_EH_FRAME = "-fno-asynchronous-unwind-tables"
LINKERS = [f"-fuse-ld={name}" for name in ("bfd", "gold", "lld", "mold")]


@pytest.fixture
def build(compile_program, require):
    def build(*flags):
        for flag in set(flags) & set(LINKERS):
            linker = "ld." + flag.partition("=")[2]
            require(shutil.which(linker), f"{linker} is not installed; run tools/setup")
        return compile_program("unwind_cases", "-fomit-frame-pointer", "-pthread", *flags)
    return build


@pytest.fixture
def record(kvmprof):
    def record(program, case, event="cpu-clock:u", mode="dwarf"):
        kvmprof("record", "-e", event, "-F", "2000", "--call-graph", mode, "--", program, case)
        return script_samples(kvmprof("script", "--no-inline").stdout)
    return record


def within(samples, function):
    return [sample for sample in samples if function in sample.stack]


def assert_whole(samples, innermost):
    """Each stack has these frames, then those of the program, and then only the C library's."""
    assert len(samples) >= 5
    for sample in samples:
        stack = sample.stack[sample.stack.index(innermost[0]):]
        assert stack[:len(innermost) + len(CALLERS)] == innermost + CALLERS
        assert stack[-1] == "_start" and len(stack) <= len(innermost) + len(CALLERS) + 3


def sections(program):
    return subprocess.check_output(["readelf", "-SW", program], text=True)


@pytest.mark.parametrize("flags", [
    *((linker, layout) for linker in LINKERS for layout in ("-pie", "-no-pie")),
    ("-static-pie",),
    ("-m32",),
    ("-m32", "-static"),
    (NO_EH_FRAME,),
    (NO_EH_FRAME, "-m32"),
    (NO_EH_FRAME, "-gz=zlib"),
    (NO_EH_FRAME, "-gz=zlib-gnu"),
], ids=" ".join)
def test_layouts(build, record, flags):
    assert_whole(within(record(build(*flags), "realigned"), "spin"), ["spin", "realigned"])


def test_static_program_without_a_search_table(build, record):
    program = build("-static", "-Wl,--no-eh-frame-hdr")
    assert ".eh_frame_hdr" not in sections(program)
    assert_whole(within(record(program, "spin"), "spin"), ["spin"])


def test_debug_frame_in_the_debug_file(build, record, tmp_path):
    program, debug = tmp_path / "stripped", tmp_path / "stripped.debug"
    whole = build(NO_EH_FRAME)
    subprocess.run(["objcopy", "--only-keep-debug", "--compress-debug-sections", whole, debug],
                   check=True)
    subprocess.run(["objcopy", "-S", f"--add-gnu-debuglink={debug}", whole, program], check=True)
    assert ".debug_frame" not in sections(program)
    assert_whole(within(record(program, "spin"), "spin"), ["spin"])


@pytest.mark.parametrize("flags", [
    *((linker, bits) for linker in LINKERS for bits in ("-m64", "-m32")),
    ("-fuse-ld=lld", "-Wl,-z,force-ibt"),
    ("-static",),
], ids=" ".join)
def test_every_instruction_of_a_plt_call(build, record, flags):
    program = build("-Wl,-z,lazy", *flags)
    samples = within(record(program, "plt", mode="dwarf,32768"), "on_step")
    assert_whole(samples, ["plt"])
    stepped = {sample.frames[2] for sample in samples if sample.stack[0] == "on_step"}
    stubs = [frame for frame in stepped if frame.dso == str(program) and
             (frame.symbol == "[unknown]" or "plt" in frame.symbol.lower()[1:] or
              frame.symbol == "_PROCEDURE_LINKAGE_TABLE_")]
    assert len(stubs) >= (1 if "-static" in flags else 4), stepped


@pytest.mark.parametrize("bits", ["-m64", "-m32"])
def test_vdso(build, record, bits):
    samples = record(build(bits), "vdso")
    in_vdso = [sample for sample in samples if sample.frames[0].dso.startswith("[vdso")]
    assert_whole(in_vdso, ["vdso"])


@pytest.mark.parametrize("bits", ["-m64", "-m32"])
def test_from_the_kernel_to_main(build, record, may_sample_kernel, bits):
    samples = record(build(bits), "system_call", event="cpu-clock:k")
    calls = [s for s in samples if any(name.endswith("sys_getppid") for name in s.stack)]
    assert len(within(samples, "system_call")) > len(samples) / 2
    assert_whole(calls + within(samples, "system_call"), ["system_call"])
    assert all(sample.frames[0].dso == "[kernel.kallsyms]" for sample in calls)


@pytest.mark.parametrize("flags", [("-m64",), ("-m32",), ("-static",)], ids=" ".join)
def test_signal_frames(build, record, flags):
    samples = within(record(build(*flags), "signal_frame"), "spin")
    assert_whole(samples, ["faults", "signal_frame"])
    for sample in samples:
        assert sample.stack[:2] == ["spin", "handler"] and sample.stack[3] == "faults"
        trampoline = sample.stack[2].partition("@")[0]
        assert trampoline in ("__restore_rt", "__kernel_sigreturn", "[unknown]")


def test_alternate_signal_stack(build, record):
    """The registers lead to the interrupted function, whose own stack was not copied."""
    samples = within(record(build("-static"), "alternate_stack"), "spin")
    assert {tuple(sample.stack) for sample in samples} == {
        ("spin", "handler", "__restore_rt", "faults")}


def test_frame_pointers_lead_through_jit_code(build, record):
    samples = within(record(build(), "jit"), "spin")
    assert_whole(samples, ["spin", "[unknown]", "jit"])
    assert all(sample.frames[1].dso.startswith("/tmp/perf-") for sample in samples)


def test_frame_pointers_lead_through_code_without_cfi(build, record):
    program = build(NO_EH_FRAME, "-g0", "-O0", "-fno-omit-frame-pointer")
    samples = within(record(program, "spin"), "spin")
    assert_whole(samples, ["spin"])


@pytest.mark.parametrize("flags", [
    ("-O1",), ("-O2",), ("-Os",), ("-O2", "-fcf-protection", "-fstack-protector-all"),
], ids=" ".join)
def test_code_with_neither_cfi_nor_frame_pointers_is_read(build, record, kvmprof, flags):
    program = build(NO_EH_FRAME, "-g0", "-fno-optimize-sibling-calls", *flags)
    assert ".debug_frame" not in sections(program)
    samples = within(record(program, "large_frame", mode="dwarf,32768"), "spin")
    assert len(samples) >= 5
    assert {tuple(sample.stack[:3]) for sample in samples} == {("spin", "large_frame", "middle")}
    if flags[0] == "-O2":
        assert_whole(samples, ["spin", "large_frame"])
    # Without its alignment nothing shows where a function that never returns starts.
    assert all(sample.stack[2:5] == CALLERS[:len(sample.stack) - 2] for sample in samples)

    others = script_samples(kvmprof("script", "--unwinder", "libunwind").stdout)
    assert {tuple(sample.stack) for sample in within(others, "spin")} == {("spin",)}


def test_a_thread_ends_where_it_started(build, record, kvmprof):
    samples = within(record(build("-static"), "thread"), "spin")
    assert {tuple(sample.stack[:3]) for sample in samples} == {
        ("spin", "in_thread", "start_thread")}
    assert stop_reasons(kvmprof("report", "--stats").stdout)["complete"] >= len(samples)


def test_a_short_copy_is_told_and_the_proposed_size_helps(build, record, kvmprof):
    samples = within(record(build(), "large_frame"), "spin")
    assert {tuple(sample.stack) for sample in samples} == {("spin", "large_frame")}
    stats = kvmprof("report", "--stats")
    assert stop_reasons(stats.stdout)["stack cut"] >= len(samples)
    assert "--call-graph dwarf,32768" in stats.stderr

    samples = record(build(), "large_frame", mode="dwarf,32768")
    assert_whole(within(samples, "spin"), ["spin", "large_frame"])
    assert "were cut" not in kvmprof("report", "--stats").stderr


def test_max_stack(build, record, kvmprof):
    count = len(within(record(build(), "spin"), "spin"))
    samples = within(script_samples(kvmprof("script", "--max-stack", "2").stdout), "spin")
    assert [sample.stack for sample in samples] == [["spin", "middle"]] * count
    stats = kvmprof("report", "--stats", "--max-stack", "2").stdout
    assert stop_reasons(stats)["depth limit"] >= count > 0


def test_order_and_stacks_are_perfs_on_any_number_of_cpus(build, kvmprof, perf):
    """Short processes follow each other, so each is gone before its samples are unwound."""
    kvmprof("record", "-e", "cpu-clock:u", "-F", "4000", "--call-graph", "dwarf", "--", "sh", "-c",
            f"{build()} spin; exec {build('-no-pie')} realigned")
    script = ("script", "--no-inline", "--show-task-events", "--show-mmap-events")
    text = kvmprof(*script).stdout
    one_cpu = {min(os.sched_getaffinity(0))}
    assert text == kvmprof(*script, preexec_fn=lambda: os.sched_setaffinity(0, one_cpu)).stdout

    def heads(text):
        return perf.comparable(re.sub(r"(?m)^\t.*\n", "", text))

    assert heads(text) == heads(perf(*script).stdout)
    ours, theirs = (script_samples(tool(*script[:2]).stdout) for tool in (kvmprof, perf))
    pairs = [pair for pair in zip(ours, theirs, strict=True) if "main" in pair[1].stack]
    assert len(pairs) > len(ours) / 2
    for mine, perfs in pairs:
        depth = perfs.stack.index("main") + 1  # perf often stops a frame later
        perf.assert_same(*("".join(f"\t{frame.ip:03x}\n" for frame in sample.frames[:depth])
                           for sample in (mine, perfs)))


def test_another_architecture_is_not_unwound(build, record, kvmprof, tmp_path):
    assert within(record(build(), "spin"), "main")
    data = tmp_path / "perf.data"
    data.write_bytes(data.read_bytes().replace(b"\0x86_64\0", b"\0ppc64\0\0"))
    output = kvmprof("script")
    assert "unwinds x86 programs, and these are ppc64" in output.stderr
    assert not within(script_samples(output.stdout), "main")
