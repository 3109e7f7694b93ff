"""objdump tells where instructions lie, and perf or the raw records how often each was sampled."""

import collections
import os
import re
import shutil
import struct
import subprocess

import pytest

from support.debuginfod import Debuginfod
from support.guests import (BUILD_IDS, KALLSYMS, LINK_ADDRESS, NO_HOST, kernel_addresses,
                            link_vmlinux, move_sample_into_module, symbols_of, unpack_guests)

INSTRUCTION = re.compile(r"(?m)^ *([\d.]+) :   ([0-9a-f]+):   (.*)$")
HOT_LINE = "for (int i = 0; i < LOOPS; i++) sink += step;"
# Two bytes each, as "xor %eax,%eax" and "xor %ecx,%ecx".
OWN_CODE, OTHER_CODE = 0xc031, 0xc931


def instructions(output):
    """{address: (figure, text)}"""
    return {int(address, 16): (float(figure), text)
            for figure, address, text in INSTRUCTION.findall(output.stdout)}


def counts(output):
    return {address: count for address, (count, _) in instructions(output).items() if count}


def objdump(program, function):
    text = subprocess.run(["objdump", "--no-show-raw-insn", f"--disassemble={function}", program],
                          capture_output=True, text=True, check=True).stdout
    return {int(address, 16): rest for address, rest in re.findall(r"(?m)^ *(\w+):\t(.*)$", text)}


def record(kvmprof, program):
    kvmprof("record", "-e", "cpu-clock:u", "-F", "2000", "--", program, 100)


@pytest.mark.parametrize("flags", [(), ("-m32",), ("-g0",)], ids=["64", "32", "no debug info"])
def test_a_hot_loop(kvmprof, perf, compile_program, flags):
    program = compile_program("spinner", "-pthread", *flags)
    record(kvmprof, program)
    expected = objdump(program, "leaf")
    offsets = re.findall(r" leaf\+0x(\w+)", perf("script", "-F", "ip,sym,symoff").stdout)
    truth = collections.Counter(min(expected) + int(offset, 16) for offset in offsets)
    assert truth

    output = kvmprof("annotate", "--stdio", "-n", "leaf")
    assert list(instructions(output)) == list(expected)
    assert counts(output) == truth
    assert (HOT_LINE in output.stdout) == ("-g0" not in flags)
    for address, (_, text) in instructions(output).items():
        assert re.findall(r"\w+ <.*>", text) == re.findall(r"\w+ <.*>", expected[address])

    shares = counts(kvmprof("annotate", "-s", "leaf"))
    assert shares == pytest.approx(
        {address: 100 * count / len(offsets) for address, count in truth.items()}, abs=0.006)


def test_options(kvmprof, perf, spinner):
    record(kvmprof, spinner)
    everything = kvmprof("annotate").stdout
    assert re.findall(r"<(\w+)>:", everything)[0] == "leaf"
    assert re.findall(r"<(\w+)>:", kvmprof("annotate", "--percent-limit", 50).stdout) == ["leaf"]
    assert HOT_LINE not in kvmprof("annotate", "--no-source", "leaf").stdout
    assert "push   %rbp" in everything
    assert "push   rbp" in kvmprof("annotate", "-M", "intel", "leaf").stdout

    ours, perfs = (tool("annotate", "--stdio", "-l", "leaf").stdout for tool in (kvmprof, perf))
    assert re.search(r" Percent .*\n-+\n", ours)[0] == re.search(r" Percent .*\n-+\n", perfs)[0]
    if perf.is_the_model:  # 7.3 sums by address, since it finds no lines here
        our_sum, perfs_sum = (re.search(r"(?m)^( +[\d.]+) (spinner\.c:\d+)$", text)
                              for text in (ours, perfs))
        assert (len(our_sum[1]), our_sum[2]) == (len(perfs_sum[1]), perfs_sum[2])
        # perf leaves a line's instructions of 0.5% or less out of its sum.
        assert 0 <= round(float(our_sum[1]) - float(perfs_sum[1]), 1) <= 3

    assert "no samples in absent" in kvmprof("annotate", "absent", status=1).stderr
    assert "choose from att, intel" in kvmprof("annotate", "-M", "arm", status=2).stderr
    assert "only one" in kvmprof("annotate", "leaf", "main", status=2).stderr


def test_source_comes_from_regular_files_under_symfs(kvmprof, compile_program, data, tmp_path):
    source = data.parent / "programs/spinner.c"
    program = compile_program("spinner", "-pthread")
    record(kvmprof, program)
    program_copy, source_copy = (tmp_path / f"root{path}" for path in (program, source))
    for copy in (program_copy, source_copy):
        copy.parent.mkdir(parents=True)
    shutil.copy(program, program_copy)
    number = [line.strip() for line in source.read_text().splitlines()].index(HOT_LINE) + 1

    os.mkfifo(source_copy)
    assert f" spinner.c:{number}\n" in kvmprof("annotate", "--symfs", "root", "leaf").stdout
    source_copy.unlink()
    source_copy.write_text("\x1b[2Jline\n" * 100)
    assert f": {number:<4} \\x1b[2Jline\n" in kvmprof("annotate", "--symfs", "root", "leaf").stdout

    contents = bytearray(program.read_bytes())
    struct.pack_into("<H", contents, 18, 183)  # EM_AARCH64
    program_copy.write_bytes(contents)
    assert "another architecture" in kvmprof("annotate", "--symfs", "root", "leaf", status=1).stderr


def test_script_prints_the_sampled_instruction(kvmprof, perf, spinner):
    record(kvmprof, spinner)
    fields = ("script", "-S", "leaf", "-F", "ip,sym,symoff,insnlen,insn")
    assert kvmprof(*fields).stdout == perf(*fields).stdout

    listed = instructions(kvmprof("annotate", "leaf"))
    found = re.findall(r"leaf\+0x(\w+) .*\t\t(.*)", kvmprof("script", "-F", "+disasm").stdout)
    assert found
    assert all(text == listed[min(listed) + int(offset, 16)][1] for offset, text in found)


@pytest.fixture
def here(data, tmp_path):
    return unpack_guests(data, tmp_path)


def annotate_guest(kvmprof, pid, *options, **run):
    return kvmprof("annotate", "-i", "one.data" if pid == 113 else "two.data", "--vm", pid, "-n",
                   *NO_HOST, *options, "chacha_permute", **run)


def check_guest(output, here, pid):
    symbols = symbols_of(here / KALLSYMS[pid])
    start, = (address for address, name in symbols.items() if name == "chacha_permute")
    end = min(address for address in symbols if address > start)
    shift = min(address for address in symbols if address >> 63) - LINK_ADDRESS
    assert shift != 0
    truth = collections.Counter(
        (ip - shift) & ~1 for ip in kernel_addresses(here, pid) if start <= ip < end)
    assert truth
    assert counts(output) == truth
    assert {text for _, text in instructions(output).values()} == {"xor    %eax,%eax"}


def test_a_guest_kernel_takes_its_code_from_the_same_build(kvmprof, here):
    link_vmlinux(here, 114, here / "vmlinux", code=OWN_CODE)
    names = ("--guestmount", "two/guestmount")
    check_guest(annotate_guest(kvmprof, 114, "--guestvmlinux", "vmlinux"), here, 114)

    missing = annotate_guest(kvmprof, 114, *names, status=1).stderr
    assert f"vmlinux with build id {BUILD_IDS[114]} as --guestvmlinux" in missing
    with Debuginfod() as server:
        server.take(BUILD_IDS[114], "debuginfo", shutil.copy(here / "vmlinux", here / "served"))
        check_guest(annotate_guest(kvmprof, 114, *names, env={"DEBUGINFOD_URLS": server.url}),
                    here, 114)

    subprocess.run(["strip", here / "vmlinux"], check=True)
    check_guest(annotate_guest(kvmprof, 114, *names, "--guestvmlinux", "vmlinux"), here, 114)
    refused = annotate_guest(kvmprof, 112, *names, "--guestvmlinux", "vmlinux", status=1)
    assert f"vmlinux is of another kernel, with build id {BUILD_IDS[114]}" in refused.stderr
    assert not refused.stdout

    (here / "root/boot").mkdir(parents=True)
    (here / "vmlinux").rename(here / "root/boot/vmlinux-6.12")
    check_guest(annotate_guest(kvmprof, 114, *names, "--symfs", "root"), here, 114)


def add_names_from_memory(here, pid):
    """Puts in front of two.data what `record --vm` would have read from the guest."""
    kallsyms = "".join(line for line in (here / KALLSYMS[pid]).read_text().splitlines(keepends=True)
                       if "[" not in line)
    bounds = {name: int(address, 16) for address, _, name in map(str.split, kallsyms.splitlines())}
    fields = struct.pack("<iIIQQB20sII", pid, 0, 0, bounds["_text"], bounds["_etext"], 20,
                         bytes.fromhex(BUILD_IDS[pid]), 0, len(kallsyms)) + kallsyms.encode()
    body = b"KVMPROF!" + struct.pack("<HH4xQI", 1, 4, 0, len(fields)) + fields
    body += bytes(-len(body) % 8)
    extension = struct.pack("<IHH", 65, 0, 8 + len(body)) + body

    # The table of features follows the data, and points back into the old copy.
    contents = bytearray((here / "two.data").read_bytes())
    contents += bytes(-len(contents) % 8)
    start, size = struct.unpack_from("<QQ", contents, 40)
    struct.pack_into("<QQ", contents, 40, len(contents), len(extension) + size)
    (here / "two.data").write_bytes(contents + extension + contents[start:])


def test_names_from_the_guests_memory_go_with_an_installed_vmlinux(kvmprof, here):
    add_names_from_memory(here, 114)
    assert "no vmlinux was found" in annotate_guest(kvmprof, 114, status=1).stderr
    link_vmlinux(here, 114, here / "root/usr/lib/debug/boot/vmlinux-6.12", code=OWN_CODE)
    check_guest(annotate_guest(kvmprof, 114, "--symfs", "root"), here, 114)


def test_without_a_build_id_the_symbols_must_agree(kvmprof, here):
    link_vmlinux(here, 114, here / "other", code=OTHER_CODE)
    names = ("--guestkallsyms", "113=one/kallsyms")
    refused = annotate_guest(kvmprof, 113, *names, "--guestvmlinux", "other", status=1)
    assert "other is of another kernel: its functions lie elsewhere" in refused.stderr

    link_vmlinux(here, 113, here / "vmlinux", code=OWN_CODE)
    check_guest(annotate_guest(kvmprof, 113, *names, "--guestvmlinux", "other",
                               "--guestvmlinux", "vmlinux"), here, 113)


def test_a_module_names_what_its_loader_fills_in(kvmprof, here):
    module = move_sample_into_module(here)
    (here / "9p.s").write_text(".text\nfirst: .skip 0x40\nsecond: call printk\n"
                               "call *%rax\nnop\njmp first\n")
    subprocess.run(["cc", "-nostdlib", "-r", "-o", module.path, here / "9p.s",
                    f"-Wl,--build-id=0x{module.build_id}"], check=True)
    output = kvmprof("annotate", "-i", "two.data", "--symfs", "root", *NO_HOST, "-n", "second")
    assert instructions(output) == {
        0x40: (0, "call   45        # printk"), 0x45: (0, "call   *%rax"), 0x47: (0, "nop"),
        0x48: (1, "jmp    0 <first>")}
