"""A host with VMX. All is recorded in one boot of Bochs, and read outside."""

import re
import shlex
import subprocess

import pytest

from kvmlab import build_program, fetch_kernel
from kvmlab.intel import KERNEL, missing_intel_tools, run_on_intel
from support import deviceless_guest
from support.exits import assert_same_as_perf, exit_counts
from support.live_guests import assert_workload_is_seen, own_symbols
from support.parse import report_counts
from support.truth import Symbols, raw_samples

PROGRAMS = ["exiting_vmm", "guest_code_vmm", "kicking_vmm", "linux_vmm"]


def script(folder):
    """The programs have the same paths on the host as outside, where their symbols are read."""
    return f"""
        grep -q GenuineIntel /proc/cpuinfo; grep -q Y /sys/module/kvm_intel/parameters/ept
        kvmprof exits record -o exits.data -- {folder}/exiting_vmm 1234
        kvmprof exits record -o kicks.data -- {folder}/kicking_vmm 321
        kvmprof record --guest-code -F 997 -o guest-code.data -- {folder}/guest_code_vmm 0 1
        {folder}/linux_vmm 256 {folder}/vmlinuz {folder}/initramfs \
            {shlex.quote(deviceless_guest.ARGUMENTS)} > console &
        until grep -q '{deviceless_guest.READY}' console; do kill -0 $!; sleep 1; done
        {deviceless_guest.print_kallsyms("$!")} > memory
        kvmprof guest kallsyms $! > symbols
        kvmprof record -N --vm $! -g -o stacks.data -- /busybox sleep 3
        kill $!"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("intel")


@pytest.fixture(scope="module")
def out(require, kvmprof_path, folder):
    missing = missing_intel_tools()
    require(not missing, f"the Intel host needs {', '.join(missing)}; run tools/setup matrix")
    kernel = fetch_kernel(KERNEL)
    deviceless_guest.write_guest(folder, kernel)
    files = [folder / "vmlinuz", folder / "initramfs",
             *(build_program(name, folder) for name in PROGRAMS)]
    subprocess.run(["strip", "-o", folder / "kvmprof", kvmprof_path], check=True)
    out = run_on_intel(folder, kernel, script(folder),
                       {"usr/bin/kvmprof": folder / "kvmprof", **{str(f): f for f in files}}, 1200)
    print((out / "log").read_text())
    return out


def test_names_and_stacks(out, folder, kvmprof):
    kallsyms = deviceless_guest.save_kallsyms((out / "memory").read_bytes(), folder / "kallsyms")
    assert (out / "symbols").read_text().splitlines() == own_symbols(kallsyms)
    assert_workload_is_seen(kvmprof, out / "stacks.data", "all", folder)


def test_guest_code(out, folder, kvmprof, perf):
    path = out / "guest-code.data"
    report = kvmprof("report", "-i", path, "--stdio", "-n", "-s", "symbol", "--guest-code").stdout
    # This host's kernel marks a sample of ring 0 as the user's now and then.
    counts = report_counts("\n".join(re.findall(r"(?m)^.* \[[gu]\] .*$", report)))
    print(counts)
    truth = Symbols(subprocess.check_output(["nm", folder / "guest_code_vmm"], text=True))
    assert counts == truth.counts(s.ip for s in raw_samples(perf, path) if s.in_guest)
    assert 2 < counts["guest_hot"] / counts["guest_warm"] < 4.5


def test_known_exits(out, kvmprof, perf):
    path = out / "exits.data"
    for event in ("vmexit", "ioport", "mmio"):
        assert_same_as_perf(kvmprof, perf, path, "--event", event)
    text = kvmprof("exits", "report", "-i", path, "--guest-code", "-s", "port,address,msr,sym")
    assert exit_counts(text.stdout, "Port", "Address", "MSR", "Symbol") == {
        ("0x510:POUT", "-", "-", "guest_write_port"): 1234,
        ("0x511:PIN", "-", "-", "guest_read_port"): 7,
        ("-", "0x30000000:W", "-", "guest_use_device"): 5,
        ("-", "0x30000008:R", "-", "guest_use_device"): 3,
        ("-", "-", "0x1b:R", "guest_read_msr"): 2}
    reasons = exit_counts(kvmprof("exits", "report", "-i", path).stdout, "Reason")
    assert (reasons["IO_INSTRUCTION",], reasons["MSR_READ",]) == (1234 + 7, 2)


def test_kicks_count_under_their_address(out, kvmprof, perf):
    path = out / "kicks.data"
    assert "kvm_fast_mmio" in perf("script", "-i", path, "-F", "event").stdout
    text = kvmprof("exits", "report", "-i", path, "-s", "address").stdout
    assert exit_counts(text, "Address") == {("0x30000000:W",): 321}
