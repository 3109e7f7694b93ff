"""Modules' files, perf's copies of a kernel's symbols, and samples with a wrong flag."""

import collections
import functools
import shutil
import subprocess

import pytest

from support import crafted as c
from support.parse import report_rows

HOST, GUEST, MODULE = 0xffffffff91000000, 0xffffffffb5000000, 0xffffffffc0400000
TEXT_SIZE = 0x3000
KERNEL_ID, MODULE_ID, OTHER_ID = b"k" * 20, b"m" * 20, b"o" * 20
HOST_KERNEL = 1
INSTALLED = "lib/modules/9.9/kernel/fs/my-fs.ko"
PACKERS = {"": ["cat"], ".xz": ["xz", "--check=crc32"], ".zst": ["zstd", "-q"], ".gz": ["gzip"]}
# The loader leaves out .init.text and aligns the next section, so `late` lies at 0x40.
MODULE_SOURCE = """
.macro function name, size
.type \\name,@function; \\name: .skip \\size, 0x90; .size \\name, \\size
.endm
.text; function {first}, 0x21
.section .init.text,"ax"; function setup, 0x100
.section .noinstr.text,"ax"; .balign 64; function late, 0x10
.section .modinfo,"a"; .asciz "vermagic={release} SMP mod_unload "
"""


@pytest.fixture(scope="module")
def module_file(tmp_path_factory):
    @functools.cache
    def build(build_id=MODULE_ID, first="hot", release="9.9"):
        path = tmp_path_factory.mktemp("module") / "module.ko"
        subprocess.run(["cc", "-nostdlib", "-r", f"-Wl,--build-id=0x{build_id.hex()}",
                        "-xassembler", "-o", path, "-"], check=True, text=True,
                       input=MODULE_SOURCE.format(first=first, release=release))
        return path.read_bytes()
    return build


def place(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)


def packed(contents, ending):
    return subprocess.run(PACKERS[ending], input=contents, capture_output=True, check=True).stdout


def kallsyms(text, work="work", modules=()):
    lines = [(text, "T _text"), (text + 0x1000, f"T {work}"), (text + TEXT_SIZE, "T _etext")]
    return "".join(f"{address:x} {rest}\n" for address, rest in [*lines, *modules]).encode()


def host_map(build_id=b"", text=HOST):
    return c.file_mapping(b"[kernel.kallsyms]_text", text, TEXT_SIZE, text, build_id=build_id,
                          pid=-1, mode=HOST_KERNEL)


def guest_map():
    return c.file_mapping(b"[guest.kernel.kallsyms]_text", GUEST, TEXT_SIZE, GUEST,
                          mode=c.GUEST_KERNEL)


def save(path, *records):
    place(path, c.start() + c.feature(4, c.header_string(b"9.9")) + b"".join(records))


def save_module_samples(folder, path, build_id=MODULE_ID, guest=False, size=0x1000):
    mode, pid = (c.GUEST_KERNEL, c.PID) if guest else (HOST_KERNEL, -1)
    save(folder / "perf.data", guest_map() if guest else host_map(KERNEL_ID),
         c.file_mapping(path.encode(), MODULE, size, build_id=build_id, pid=pid, mode=mode),
         *(c.sample(ip=MODULE + offset, mode=mode) for offset in (0x20, 0x30, 0x40)))


def read(kvmprof, *options):
    output = kvmprof("script", "-G", "-F", "ip,sym", *options)
    return [line.split()[-1] for line in output.stdout.splitlines() if line.strip()], output.stderr


NAMED, NAMELESS = ["hot", "[unknown]", "late"], ["[unknown]"] * 3


@pytest.mark.parametrize("ending", PACKERS)
def test_a_module_at_its_recorded_path(kvmprof, module_file, tmp_path, ending):
    path = tmp_path / f"my-fs.ko{ending}"
    contents = packed(module_file(), ending)
    place(path, contents)
    save_module_samples(tmp_path, str(path))
    assert read(kvmprof)[0] == NAMED
    assert "nop" in kvmprof("annotate", "hot").stdout
    assert "nop" not in kvmprof("annotate", "late", status=None).stdout

    kvmprof("archive")
    place(path, contents[:len(contents) // 2])
    assert read(kvmprof)[0] == NAMELESS
    (tmp_path / ".debug").mkdir()
    subprocess.run(["tar", "xf", "perf.data.tar.bz2", "-C", ".debug"], cwd=tmp_path, check=True)
    assert read(kvmprof)[0] == NAMED


@pytest.mark.parametrize("guest", [False, True])
@pytest.mark.parametrize("path", [
    f"{INSTALLED}.zst", f"usr/{INSTALLED}.xz", f"usr/lib/debug/{INSTALLED}",
    f"usr/lib/debug/usr/{INSTALLED}.debug", f".debug/.build-id/6d/{MODULE_ID.hex()[2:]}/elf"])
def test_a_module_that_is_recorded_by_name(kvmprof, module_file, tmp_path, guest, path):
    place(tmp_path / "root" / path, packed(module_file(), ".zst" if "zst" in path else ".xz"))
    place(tmp_path / "root/lib/modules/9.9/updates/my_fs.ko", module_file(OTHER_ID, "bystander"))
    save_module_samples(tmp_path, "[my_fs]", guest=guest)
    assert read(kvmprof, "--symfs", "root")[0] == NAMED


@pytest.mark.parametrize("build_id", [MODULE_ID, b""])
def test_a_guests_module_comes_from_its_root(kvmprof, module_file, tmp_path, build_id):
    place(tmp_path / f"root/{INSTALLED}.gz", packed(module_file(), ".gz"))
    save_module_samples(tmp_path, "[my_fs]", build_id, guest=True)
    names, notes = read(kvmprof, "--guestroot", "root")
    assert names == NAMED and ("unconfirmed" in notes) == (not build_id)


def test_a_module_of_another_build_is_refused(kvmprof, module_file, tmp_path):
    place(tmp_path / "root" / INSTALLED, module_file(OTHER_ID))
    save_module_samples(tmp_path, f"/{INSTALLED}")
    names, notes = read(kvmprof, "--symfs", "root")
    assert names == NAMELESS and f"its build id is {OTHER_ID.hex()}" in notes


def test_a_module_without_a_build_id_must_be_given_and_fit(kvmprof, module_file, tmp_path):
    place(tmp_path / "my-fs.ko", module_file())
    save_module_samples(tmp_path, str(tmp_path / "my-fs.ko"), b"")
    assert read(kvmprof)[0] == NAMELESS

    def names_with(file, size=0x1000):
        place(tmp_path / "root" / INSTALLED, file)
        save_module_samples(tmp_path, f"/{INSTALLED}", b"", size=size)
        return read(kvmprof, "--symfs", "root")[0]

    assert names_with(module_file()) == NAMED
    assert names_with(module_file(), size=0x48) == NAMELESS
    assert names_with(module_file(release="9.8")) == NAMELESS
    place(tmp_path / "root/lib/modules/9.9/updates/my_fs.ko", module_file(OTHER_ID))
    assert names_with(module_file()) == NAMELESS


def test_a_modules_file_goes_before_a_kallsyms_of_its_earlier_build(kvmprof, module_file, tmp_path):
    earlier = [(MODULE, "t old\t[my_fs]"), (MODULE + 0x18, "t older\t[my_fs]")]
    place(tmp_path / "kallsyms", kallsyms(HOST, modules=earlier))
    place(tmp_path / "my-fs.ko", module_file())
    save_module_samples(tmp_path, str(tmp_path / "my-fs.ko"))
    assert read(kvmprof, "--kallsyms", "kallsyms")[0] == NAMED
    assert read(kvmprof, "--kallsyms", "/dev/null")[0] == NAMELESS


def test_a_kallsyms_of_another_boot_is_unconfirmed_for_the_host(kvmprof, tmp_path):
    save(tmp_path / "perf.data", host_map(), c.sample(ip=HOST + 0x1000, mode=HOST_KERNEL))
    for text in (HOST, GUEST):
        place(tmp_path / "kallsyms", kallsyms(text))
        names, notes = read(kvmprof, "--kallsyms", "kallsyms")
        assert names == ["work"] and ("confirms" in notes) == (text != HOST)


def test_the_copies_in_a_folder_of_perf_record_kcore(kvmprof, tmp_path):
    folder = tmp_path / "perf.data"
    save(folder / "data", host_map(),
         c.file_mapping(b"[disk]", MODULE, pid=-1, mode=HOST_KERNEL),
         c.sample(ip=HOST + 0x1000, mode=HOST_KERNEL), c.sample(ip=MODULE, mode=HOST_KERNEL),
         c.sample(ip=GUEST + 0x1000, mode=c.GUEST_KERNEL))
    place(folder / "kcore_dir/kallsyms", kallsyms(HOST, modules=[(MODULE, "t seek\t[disk]")]))
    place(folder / "kcore_dir/modules", f"disk 4096 0 - Live {MODULE:#x}\n".encode())
    place(folder / f"kcore_dir__{c.PID}/kallsyms", kallsyms(GUEST, "guest_work"))
    assert read(kvmprof)[0] == ["work", "seek", "guest_work"]

    shutil.copy(folder / f"kcore_dir__{c.PID}/kallsyms", folder / "kcore_dir")
    names, notes = read(kvmprof)
    assert names[0] == "[unknown]" and "kcore_dir/kallsyms is not used" in notes


@pytest.mark.parametrize("copies", [
    {"[kernel.kallsyms]/ID/kallsyms": HOST}, {"[kernel.kallsyms]/ID": HOST},
    {"[kernel.kcore]/ID/2026010100000000/kallsyms": HOST},
    {"[kernel.kallsyms]/ID/kallsyms": GUEST, "[kernel.kcore]/ID/1/kallsyms": HOST,
     "[kernel.kcore]/ID/2/kallsyms": GUEST}])
def test_the_cached_copy_of_the_recorded_boot_serves(kvmprof, tmp_path, copies):
    for path, text in copies.items():
        place(tmp_path / ".debug" / path.replace("ID", KERNEL_ID.hex()),
              kallsyms(text, "work" if text == HOST else "of_another_boot"))
    save(tmp_path / "perf.data", host_map(KERNEL_ID), c.sample(ip=HOST + 0x1000, mode=HOST_KERNEL))
    assert read(kvmprof) == (["work"], "")


@pytest.mark.parametrize("maps", [[], [host_map()], [guest_map()], [host_map(), guest_map()]])
def test_strays_neither_veto_a_kallsyms_nor_get_a_name(kvmprof, tmp_path, maps):
    firmware, user = 0xfffffff0, 0x7f0000001000
    strays = [c.sample(ip=ip, mode=c.GUEST_KERNEL) for ip in (HOST + 0x1000, firmware, user)]
    strays += [c.sample(ip=ip, mode=HOST_KERNEL) for ip in (GUEST + 0x1000, user)]
    save(tmp_path / "perf.data", *maps, *strays * 10,
         c.sample(ip=GUEST + 0x1000, mode=c.GUEST_KERNEL) * 90)
    place(tmp_path / "guest", kallsyms(GUEST))
    place(tmp_path / "host", kallsyms(HOST, "host_work"))
    names, notes = read(kvmprof, "--guestkallsyms", "guest", "--kallsyms", "host")
    assert collections.Counter(names) == {"work": 90, "[unknown]": 50}
    assert ("lie in the host's kernel" in notes) == (host_map() in maps)
    if guest_map() not in maps:
        names, notes = read(kvmprof, "--guestkallsyms", "host")
        assert set(names) == {"[unknown]"} and "host is not used" in notes


def test_a_stray_in_kvms_module_gets_no_name_of_the_guests(kvmprof, tmp_path):
    place(tmp_path / "guest", kallsyms(GUEST, modules=[(MODULE, "t seek\t[disk]")]))
    for stray, name in ((GUEST + 0x1000, "seek"), (HOST, "[unknown]")):
        save(tmp_path / "perf.data", host_map(),
             c.file_mapping(b"[kvm]", MODULE, pid=-1, mode=HOST_KERNEL),
             *(c.sample(ip=ip, mode=c.GUEST_KERNEL) for ip in (GUEST + 0x1000, stray, MODULE)))
        assert read(kvmprof, "--guestkallsyms", "guest")[0][::2] == ["work", name]


def test_a_function_of_guest_code_has_one_level(kvmprof, tmp_path):
    source = "".join(f".type {name},@function; {name}: .skip 16; .size {name},16\n"
                     for name in ("in_ring_0", "in_ring_3"))
    subprocess.run(["cc", "-shared", "-nostdlib", "-Wl,-z,separate-code,-z,max-page-size=4096",
                    "-xassembler", "-o", tmp_path / "vmm", "-"], input=source, text=True,
                   check=True)
    save(tmp_path / "perf.data", c.file_mapping(tmp_path / "vmm", offset=0x1000),
         c.sample(ip=c.CODE + 1, mode=c.GUEST_USER), c.sample(ip=c.CODE + 17, mode=c.GUEST_KERNEL),
         c.sample(ip=c.CODE + 2, mode=c.GUEST_KERNEL) * 6,
         c.sample(ip=c.CODE + 18, mode=c.GUEST_USER) * 3)
    report = kvmprof("report", "--guest-code", "--stdio", "-n", "--no-children", "-g", "none",
                     "--sort", "symbol")
    assert [(row.keys[-1], row.samples) for row in report_rows(report.stdout)] == [
        ("[g] in_ring_0", 7), ("[u] in_ring_3", 4)]
