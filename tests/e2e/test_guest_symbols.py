"""Guest kernels get the right names or none. The recordings are described in data/guests."""

import bisect
import collections
import shutil
import struct
import subprocess

import pytest

from support.debuginfod import Debuginfod
from support.guests import (BUILD_IDS, FINISHED_ROUND, GUEST_KERNEL, KALLSYMS, MMAP, NO_HOST,
                            kernel_addresses, link_vmlinux, move_sample_into_module, records,
                            symbols_of, unpack_guests)
from support.parse import report_counts, report_rows

TRUE_COUNTS = {"chacha_permute": 489, "copy_user_enhanced_fast_string": 437,
               "chacha_block_generic": 161, "memset_erms": 118}
KERNEL_SAMPLES = {113: 1681, 112: 1351, 114: 1472}


@pytest.fixture(autouse=True)
def here(data, tmp_path):
    return unpack_guests(data, tmp_path)


def remove_guest_maps(path):
    contents = path.read_bytes()
    start, size = struct.unpack_from("<QQ", contents, 40)
    kept = b"".join(record for kind, mode, record in records(contents)
                    if (kind, mode) != (MMAP, GUEST_KERNEL))
    filler = struct.pack("<IHH", FINISHED_ROUND, 0, 8) * ((size - len(kept)) // 8)
    path.write_bytes(contents[:start] + kept + filler + contents[start + size:])


def truth(here, pid):
    """Samples by function, from the raw records and the guest's own kallsyms."""
    symbols = symbols_of(here / KALLSYMS[pid])
    starts = sorted(symbols)
    counts = collections.Counter(
        symbols[starts[bisect.bisect(starts, ip) - 1]] for ip in kernel_addresses(here, pid))
    assert sum(counts.values()) == KERNEL_SAMPLES[pid]
    return dict(counts)


def report(kvmprof, recording, *options, **run):
    return kvmprof("report", "-i", recording, "--stdio", "-n", "--no-children", "-g", "none",
                   "--sort", "symbol", *NO_HOST, *options, **run)


def guest_names(output):
    counts = collections.Counter()
    for row in report_rows(output.stdout):
        level, _, name = row.keys[-1].partition(" ")
        if level == "[g]" and not name.startswith("0x"):
            counts[name] += row.samples
    return dict(counts)


def check_both_guests(kvmprof, here, *options):
    for pid in (112, 114):
        output = report(kvmprof, "two.data", "--vm", pid, *options)
        assert guest_names(output) == truth(here, pid)
        assert "not used" not in output.stderr
    return output


def test_every_kernel_sample_gets_its_name_whatever_its_mode_flag(kvmprof, here):
    output = report(kvmprof, "one.data", "--guestkallsyms", "one/kallsyms",
                    "--guestmodules", "one/modules")
    assert guest_names(output).items() >= TRUE_COUNTS.items()
    assert guest_names(output) == truth(here, 113)
    assert "no build id confirms" in output.stderr


@pytest.mark.parametrize("vm", ["", "113="])
def test_another_kernel_is_refused(kvmprof, vm):
    output = report(kvmprof, "one.data", "--guestkallsyms", vm + KALLSYMS[114])
    assert guest_names(output) == {}
    assert f"{KALLSYMS[114]} is not used for guest 113: it is of another kernel" in output.stderr


def test_another_boot_is_shifted(kvmprof, here):
    output = report(kvmprof, "one.data", "--guestkallsyms", KALLSYMS[112],
                    "--guestmodules", "two/guestmount/112/proc/modules")
    assert guest_names(output) == truth(here, 113)
    assert "shifted" in output.stderr


def test_guestmount_is_confirmed_by_build_id(kvmprof, here):
    output = check_both_guests(kvmprof, here, "--guestmount", "two/guestmount")
    assert "confirms" not in output.stderr


def test_guestmount_of_another_build_is_refused(kvmprof, here):
    mount = here / "two/guestmount"
    shutil.copy(mount / "114/sys/kernel/notes", mount / "112/sys/kernel/notes")
    output = report(kvmprof, "two.data", "--vm", 112, "--guestmount", mount)
    assert guest_names(output) == {}
    assert f"build id {BUILD_IDS[114]} where {BUILD_IDS[112]} was recorded" in output.stderr


@pytest.mark.parametrize("bound", [True, False])
def test_each_file_serves_its_own_vm(kvmprof, here, bound):
    check_both_guests(kvmprof, here, *(
        f"--guestkallsyms={f'{pid}=' if bound else ''}{KALLSYMS[pid]}" for pid in (114, 112)))


def test_one_file_serves_the_vm_that_it_fits(kvmprof, here):
    output = report(kvmprof, "two.data", "--guestkallsyms", KALLSYMS[114])
    assert guest_names(output) == truth(here, 114)
    assert output.stderr.count("is not used for guest 112") == 1


def test_a_file_for_an_unknown_vm_is_noted(kvmprof):
    output = report(kvmprof, "one.data", "--guestkallsyms", "db=one/kallsyms")
    assert guest_names(output) == {}
    assert "no VM called db" in output.stderr


def test_without_guest_maps_the_samples_decide(kvmprof, here):
    remove_guest_maps(here / "one.data")
    named = report(kvmprof, "one.data", "--guestkallsyms", "one/kallsyms")
    assert guest_names(named) == truth(here, 113)
    other_boot = report(kvmprof, "one.data", "--guestkallsyms", KALLSYMS[112])
    assert guest_names(other_boot) == {}
    assert "outside its text" in other_boot.stderr

    remove_guest_maps(here / "two.data")
    check_both_guests(kvmprof, here, "--guestkallsyms", KALLSYMS[112],
                      "--guestkallsyms", KALLSYMS[114])


def test_the_cache_serves_by_build_id(kvmprof, here):
    for pid, source in ((112, 113), (114, 114)):
        entry = here / ".debug/[kernel.kallsyms]" / BUILD_IDS[pid]
        link = here / ".debug/.build-id" / BUILD_IDS[pid][:2] / BUILD_IDS[pid][2:]
        entry.mkdir(parents=True)
        link.parent.mkdir(parents=True)
        link.symlink_to(entry)
        shutil.copy(here / KALLSYMS[source], entry / "kallsyms")
    check_both_guests(kvmprof, here)


@pytest.mark.parametrize("option", ["--guestvmlinux", "--guestkallsyms"])
def test_a_vmlinux_is_shifted_to_the_recorded_address(kvmprof, here, option):
    link_vmlinux(here, 114, here / "vmlinux")
    output = report(kvmprof, "two.data", option, "vmlinux")
    assert guest_names(output) == truth(here, 114)
    assert "not used for guest 112: it is of another kernel, with build id" in output.stderr


def test_a_debug_package_serves_by_build_id(kvmprof, here):
    link_vmlinux(here, 114, here / "root/usr/lib/debug/boot/vmlinux-6.12")
    assert guest_names(report(kvmprof, "two.data", "--symfs", "root")) == truth(here, 114)


def test_debuginfod_serves_a_kernel(kvmprof, here):
    link_vmlinux(here, 114, here / "vmlinux")
    with Debuginfod() as server:
        server.take(BUILD_IDS[114], "debuginfo", here / "vmlinux")
        output = report(kvmprof, "two.data", env={"DEBUGINFOD_URLS": server.url})
    assert guest_names(output) == truth(here, 114)


def test_a_module_is_found_by_its_build_id(kvmprof, here):
    module = move_sample_into_module(here)
    (here / "9p.s").write_text(".text\nfirst: .skip 0x40\nsecond: .skip 8\nnop\nnop\n")
    subprocess.run(["cc", "-g", "-nostdlib", "-r", "-o", module.path, here / "9p.s",
                    f"-Wl,--build-id=0x{module.build_id}"], check=True)
    assert guest_names(report(kvmprof, "two.data", "--symfs", "root")) == {"second": 1}
    lines = kvmprof("script", "-i", "two.data", "--symfs", "root", *NO_HOST, "-S", "second",
                    "-F", "ip,sym,srcline")
    assert "9p.s:4" in lines.stdout


def test_kallsyms_from_a_pipe_as_windows_saves_it(kvmprof, here):
    lines = (here / "one/kallsyms").read_text().splitlines()
    saved = "\r\n".join(["Welcome to web1", *reversed(lines)]).encode("utf-16")
    output = report(kvmprof, "one.data", "--guestkallsyms", "/dev/stdin", input=saved)
    assert guest_names(output) == truth(here, 113)


@pytest.mark.parametrize("options, cause", [
    (["--guestkallsyms", "missing"], "No such file"),
    (["--guestkallsyms", "one"], "is a folder"),
    (["--guestkallsyms", "one/modules", "--guestmodules", "one/kallsyms"], "swapped"),
    (["--guestvmlinux", "one/perf.data.xz"], "compressed"),
    (["--guestmount", "one"], "pid of a VMM"),
])
def test_a_file_that_cannot_serve_is_an_error(kvmprof, options, cause):
    assert cause in report(kvmprof, "one.data", *options, status=1).stderr


@pytest.mark.parametrize("option", ["--kallsyms", "--vmlinux", "--guestkallsyms", "--guestvmlinux"])
@pytest.mark.parametrize("contents, cause", [
    (b"", "is empty"), (b"0000000000000000 T _text\n", "are zero"), (b"MZ" + bytes(999), "vmlinuz"),
    (b"disk 16384 0 - Live 0xffffffffc0000000\n", "modules")])
def test_each_option_names_the_fault_of_a_pipe(kvmprof, option, contents, cause):
    refused = kvmprof("report", "-i", "one.data", option, "/dev/stdin", input=contents, status=1)
    assert cause in refused.stderr


def test_record_carries_a_kallsyms_from_a_pipe(kvmprof, here):
    saved = (here / "one/kallsyms").read_text().replace("\n", "\r\n").encode("utf-16")
    command = ["record", "-e", "cpu-clock:u", "--guestkallsyms", "/dev/stdin", "true"]
    assert "is empty" in kvmprof(*command, input=b"", status=1).stderr
    kvmprof(*command, input=saved)
    assert b"[guest.kernel.kallsyms]" in (here / "perf.data").read_bytes()


def test_guest_addresses_select_samples(kvmprof, here):
    symbols = symbols_of(here / "one/kallsyms")
    start, = (address for address, name in symbols.items() if name == "chacha_permute")
    addresses = kernel_addresses(here, 113)
    hottest = max(set(addresses), key=addresses.count)
    guest = ("--guestkallsyms", "one/kallsyms")

    def script(*options):
        lines = kvmprof("script", "-i", "one.data", "-G", "-F", "ip", *guest, *options).stdout
        return sorted(int(word, 16) for word in lines.split())

    assert len(script("-S", hex(start))) == TRUE_COUNTS["chacha_permute"]
    assert script("-S", hex(hottest)) == [hottest] * addresses.count(hottest)
    in_range = sorted(ip for ip in addresses if start <= ip < start + 0x100)
    assert 0 < len(in_range) < TRUE_COUNTS["chacha_permute"]
    assert script("-S", hex(start), "--addr-range", 0x100) == in_range

    output = report(kvmprof, "one.data", *guest, "-S", f"memset_erms,{start:#x}")
    assert report_counts(output.stdout) == {
        name: TRUE_COUNTS[name] for name in ("memset_erms", "chacha_permute")}


def test_perfs_spelling_and_default_file(kvmprof, here):
    shutil.copy(here / "one.data", here / "perf.data.kvm")
    output = kvmprof("kvm", "--host", "--guest", "--guestkallsyms", "one/kallsyms", "report",
                     "--stdio", "-n", "--no-children", "-g", "none")
    assert guest_names(output) == truth(here, 113)
    assert {row.keys[1] for row in report_rows(output.stdout)
            if row.keys[-1] == "[g] chacha_permute"} == {"[guest.kernel.kallsyms]"}


def test_cpu_utilization_has_columns_for_guests(kvmprof, here):
    text = kvmprof("report", "-i", "one.data", *NO_HOST, "--guestkallsyms", "one/kallsyms", "-q",
                   "--vm", "113", "--percentage", "relative", "--show-cpu-utilization",
                   "--no-children", "-g", "none", "-s", "vm").stdout
    assert text.split() == ["100.00%", "0.00%", "0.00%", f"{1681 / 2021:.2%}", f"{340 / 2021:.2%}",
                            "113"]


def test_a_module_has_source_lines(kvmprof, here):
    module = move_sample_into_module(here)
    (here / "9p.s").write_text(".text\nfirst: .skip 0x48\nsecond: nop\n")
    subprocess.run(["cc", "-g", "-nostdlib", "-r", "-o", module.path, here / "9p.s",
                    f"-Wl,--build-id=0x{module.build_id}"], check=True)
    output = kvmprof("annotate", "-i", "two.data", "--symfs", "root", *NO_HOST, "-l", "second")
    assert "9p.s:3" in output.stdout
