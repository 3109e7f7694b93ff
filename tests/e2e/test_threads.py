"""Worker threads change nothing in the output. This is also for tools/test-threads to run."""

import os

import pytest


@pytest.mark.parametrize("unwinder", ["builtin", "libunwind"])
def test_all_cpus_give_what_one_does(kvmprof, compile_program, spinner, require, unwinder):
    cpus = os.sched_getaffinity(0)
    require(len(cpus) > 1, "there is only one CPU", optional=True)
    inlined = compile_program("inlined_calls", "-mno-omit-leaf-frame-pointer")
    # Enough for several batches, so that one is unwound while the next is read.
    kvmprof("record", "-z", "-e", "cpu-clock:u", "-F", 4000, "--call-graph", "dwarf",
            "sh", "-c", f"{inlined} & {spinner} 100 2; wait")
    for command in (["script"], ["report", "--stdio", "--sort", "dso,sym,srcline"]):
        words = [*command, "--inline", "--unwinder", unwinder]
        alone = kvmprof(*words, preexec_fn=lambda: os.sched_setaffinity(0, {min(cpus)})).stdout
        assert "leaf" in alone and "(inlined)" in alone
        assert kvmprof(*words).stdout == alone
