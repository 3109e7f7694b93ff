"""Guest kernels get the right names or none. The recordings are described in data/guests."""

import bisect
import collections
import lzma
import shutil
import struct
import subprocess

import pytest

from support.debuginfod import Debuginfod
from support.parse import report_counts, report_rows

TRUE_COUNTS = {"chacha_permute": 489, "copy_user_enhanced_fast_string": 437,
               "chacha_block_generic": 161, "memset_erms": 118}
KERNEL_SAMPLES = {113: 1681, 112: 1351, 114: 1472}
KALLSYMS = {113: "one/kallsyms", 112: "two/guestmount/112/proc/kallsyms",
            114: "two/guestmount/114/proc/kallsyms"}
BUILD_IDS = {112: "36764b3b6f1b082a3775a0c430636731ce857dbf",
             114: "35d36a7bea0d1ea4fa856c440e93c3c7c965432f"}
MMAP, SAMPLE, FINISHED_ROUND = 1, 9, 68
GUEST_KERNEL, GUEST_USER = 4, 5
NO_HOST = ("--kallsyms", "/dev/null")


@pytest.fixture(autouse=True)
def here(data, tmp_path):
    shutil.copytree(data / "guests", tmp_path, dirs_exist_ok=True)
    for name in ("one", "two"):
        packed = (tmp_path / name / "perf.data.xz").read_bytes()
        (tmp_path / f"{name}.data").write_bytes(lzma.decompress(packed))
    return tmp_path


def records(contents):
    """(type, mode, bytes) for each record of a perf.data."""
    position, size = struct.unpack_from("<QQ", contents, 40)
    end = position + size
    while position < end:
        kind, misc, length = struct.unpack_from("<IHH", contents, position)
        yield kind, misc & 7, contents[position:position + length]
        position += length


def remove_guest_maps(path):
    contents = path.read_bytes()
    start, size = struct.unpack_from("<QQ", contents, 40)
    kept = b"".join(record for kind, mode, record in records(contents)
                    if (kind, mode) != (MMAP, GUEST_KERNEL))
    filler = struct.pack("<IHH", FINISHED_ROUND, 0, 8) * ((size - len(kept)) // 8)
    path.write_bytes(contents[:start] + kept + filler + contents[start + size:])


def kernel_addresses(here, pid):
    contents = (here / ("one.data" if pid == 113 else "two.data")).read_bytes()
    samples = (struct.unpack_from("<QI", record, 8) for kind, mode, record in records(contents)
               if kind == SAMPLE and mode in (GUEST_KERNEL, GUEST_USER))
    return [ip for ip, vmm in samples if vmm == pid and ip >> 63]


def symbols_of(path):
    """Of several names for one address perf shows the last."""
    lines = map(str.split, path.read_text().splitlines())
    return {int(words[0], 16): words[2] for words in lines}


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


def link_vmlinux(here, pid, path):
    """An ELF file with the guest's functions and build id, at the link address of a kernel."""
    lines = [line.split() for line in (here / KALLSYMS[pid]).read_text().splitlines()]
    address = {words[2]: int(words[0], 16) for words in lines}
    source = "".join(
        f'.org {start - address["_text"]}\n.globl "{name}"\n"{name}":\n'
        for name, start in sorted(address.items(), key=lambda symbol: symbol[1])
        if address["_text"] <= start <= address["_etext"])
    (here / "vmlinux.s").write_text(f'.section .code,"ax",@nobits\n{source}')
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-nostdlib", "-static", "-o", path, here / "vmlinux.s",
                    "-Wl,-e,0,--section-start=.code=0xffffffff81000000",
                    f"-Wl,--build-id=0x{BUILD_IDS[pid]}"], check=True)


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
    """Moves one sample into 9p, whose .ko then is the only source of its name."""
    base, build_id = 0xffffffffc0315000, bytes(range(1, 21))
    contents = bytearray((here / "two.data").read_bytes())
    sample = next(record for kind, mode, record in records(bytes(contents))
                  if (kind, mode) == (SAMPLE, GUEST_KERNEL)
                  and struct.unpack_from("<I", record, 16) == (114,))
    struct.pack_into("<Q", contents, contents.index(sample) + 8, base + 0x48)
    # The entry of a program that the host ran becomes that of the guest's module.
    name = contents.rindex(b"/usr/bin/sleep\0", 0, contents.rindex(b"[guest.kernel.kallsyms.112]"))
    struct.pack_into("<H", contents, name - 32, GUEST_KERNEL | 1 << 15)
    struct.pack_into("<i20s", contents, name - 28, 114, build_id)
    struct.pack_into("16s", contents, name, b"[9p]")
    (here / "two.data").write_bytes(contents)

    module = here / f"root/usr/lib/debug/.build-id/01/{build_id.hex()[2:]}.debug"
    module.parent.mkdir(parents=True)
    (here / "9p.s").write_text(".text\nfirst: .skip 0x40\nsecond: .skip 8\nnop\nnop\n")
    subprocess.run(["cc", "-g", "-nostdlib", "-r", "-o", module, here / "9p.s",
                    f"-Wl,--build-id=0x{build_id.hex()}"], check=True)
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
