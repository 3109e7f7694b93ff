"""Our unwinder against libunwind, on real programs that have no frame pointers."""

import subprocess

import pytest

from support.parse import script_samples

RECORD = ("record", "-e", "cpu-clock:u", "-F", "4000", "--call-graph", "dwarf,32768", "-m", "32M")
SOURCE = "#include <map>\n#include <string>\nint f(std::map<std::string, int>& m) { return m[{}]; }"
SCRIPT = """
import json, re, zlib
for i in range(12000):
    text = json.dumps({"key": list(range(50)), "i": str(i)})
    sorted(re.findall(r"\\d+", text), key=int)
    zlib.compress(json.dumps(json.loads(text)).encode())
"""


def unwind(kvmprof, unwinder):
    output = kvmprof("script", "--unwinder", unwinder, "--no-inline", "--max-stack", "1024")
    return script_samples(output.stdout)


def is_whole(sample):
    """Each of these programs has one thread, whose outermost frame calls into the C library."""
    return len(sample.stack) > 1 and sample.stack[-2].startswith("__libc_start_main")


@pytest.mark.parametrize("command", [
    ("g++", "-O2", "-S", "-o", "/dev/null", "input.cpp"),
    ("/usr/bin/python3", "-c", SCRIPT),
], ids=["g++", "python3"])
def test_real_programs(kvmprof, tmp_path, command):
    (tmp_path / "input.cpp").write_text(SOURCE)
    kvmprof(*RECORD, "--", *command)
    ours, theirs = unwind(kvmprof, "builtin"), unwind(kvmprof, "libunwind")
    pairs = [pair for pair in zip(ours, theirs, strict=True) if is_whole(pair[1])]
    different = [pair for pair in pairs if pair[0] != pair[1]]
    print(f"{len(theirs)} samples, {len(pairs)} completed by libunwind, {len(different)} differ")
    assert len(pairs) > max(200, 0.9 * len(theirs))
    assert len(different) <= 0.001 * len(pairs), different[0]


@pytest.mark.parametrize("flags", [
    ("-static",),
    ("-no-pie",),
    ("-fno-asynchronous-unwind-tables",),
    ("-fno-asynchronous-unwind-tables", "-gz"),
    ("-fuse-ld=gold",),
], ids=" ".join)
def test_libunwind_finds_the_cfi(kvmprof, compile_program, flags):
    program = compile_program("known_calls", "-fomit-frame-pointer", *flags)
    kvmprof("record", "-e", "cpu-clock:u", "-F", "500", "--call-graph", "dwarf", "--", program)
    stacks = [s.stack for s in unwind(kvmprof, "libunwind") if s.stack[:2] == ["spin", "heavy"]]
    assert stacks
    assert all(stack[2] == "main" and stack[-1] == "_start" for stack in stacks)


def test_libunwind_is_not_linked(kvmprof_path):
    """It would slow every start, and offers its own _Unwind_RaiseException."""
    libraries = subprocess.run(["ldd", kvmprof_path], capture_output=True, text=True, check=True)
    assert "libc.so" in libraries.stdout and "libunwind" not in libraries.stdout
