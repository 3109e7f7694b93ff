"""Stripped Go programs, against the symbol table that they had."""

import shutil
import subprocess

import pytest

from support.every_byte import drop_section_headers
from support.guest_recording import GuestRecording, Run
from support.parse import report_counts, script_samples

SPIN = "main.(*counter).spin"


@pytest.fixture(params=["exe", "pie"])
def program(request, compile_go, tmp_path):
    shutil.copy(compile_go("go_spinner", f"-buildmode={request.param}",
                           "-ldflags=-B 0x" + "ab" * 20), tmp_path / "whole")
    subprocess.run(["strip", "-o", tmp_path / "app", tmp_path / "whole"], check=True)
    return tmp_path / "app"


def test_stripping_takes_no_name(kvmprof, perf, program, tmp_path):
    perf("record", "-N", "-B", "--no-bpf-event", "-e", "cpu-clock:u", "-F", 2000, "-g",
         "-o", "perf.data", program)
    run = Run(tmp_path / "perf.data")
    guest = GuestRecording(run, web=500)
    guest.map(500, 1, run.maps_with(program, path="/app"))
    guest.run(500, 1, run.samples)
    guest.save(tmp_path / "guest.data")

    def stacks():
        # --symfs vouches for the file, which changes after the recording.
        # Only the symbol table tells apart the two calling conventions of one function.
        return [[name.removesuffix(".abi0") for name in sample.stack]
                for sample in script_samples(kvmprof("script", "--symfs", "/").stdout)]

    stripped = stacks()
    in_guest = report_counts(kvmprof("report", "-i", "guest.data", "-n", "--no-children", "-g",
                                     "none", "-s", "symbol", "--guestroot", ".").stdout)
    drop_section_headers(program)
    assert stripped == stacks()
    shutil.copy(tmp_path / "whole", program)
    assert stripped == stacks()
    assert in_guest[SPIN] == sum(stack[0] == SPIN for stack in stripped) > len(stripped) / 2
