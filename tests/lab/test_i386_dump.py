"""i386 Linux, with and without PAE, from memory dumps of a guest in plain QEMU."""

import re
import subprocess
import time

import pytest

from kvmlab import Host, build_program, emulate, fetch_i386_kernel
from support.truth import Symbols

MAX_DUMPS = 100
# The way of read(2) into Linux 6.1, above the entry code for sysenter.
READ_PATH = ["vfs_read", "ksys_read", "__ia32_sys_read", "ia32_sys_call", "__do_fast_syscall_32",
             "do_fast_syscall_32", "do_SYSENTER_32"]


@pytest.fixture(scope="module", params=["linux-image-686-pae", "linux-image-686"])
def guest(request, require, tmp_path_factory):
    missing = Host.missing_tools()
    require(not missing, f"the lab needs {', '.join(missing)}; run tools/setup")
    try:
        kernel = fetch_i386_kernel(request.param)
    except FileNotFoundError as error:
        require(False, str(error), optional=True)
    folder = tmp_path_factory.mktemp("i386")
    files = {"busybox": kernel.root / "bin/busybox",
             "guest_workload": build_program("guest_workload", folder, "-m32")}
    with emulate(folder, kernel, files) as guest:
        guest.start_workload()
        yield guest
    (folder / "core").unlink(missing_ok=True)


def hide_vmcoreinfo(dump):
    content = dump.read_bytes()
    assert b"SYMBOL(kallsyms_names)" in content
    dump.unlink()
    dump.write_bytes(content.replace(b"OSRELEASE=", bytes(10)))


@pytest.mark.parametrize("vmcoreinfo", [True, False])
def test_symbols_are_the_guests_own(kvmprof, guest, vmcoreinfo):
    dump = guest.folder / "core"
    guest.dump(dump)
    if not vmcoreinfo:
        hide_vmcoreinfo(dump)
    expected = guest.kallsyms.read_text().splitlines()
    assert len(expected) > 10000 and expected[-1].endswith("]")
    assert kvmprof("guest", "kallsyms", "--dump", dump).stdout.splitlines() == expected


def test_modules_are_the_guests_own_though_it_has_no_btf(kvmprof, guest):
    guest.run("test -e /sys/kernel/btf", status=1)
    guest.dump(guest.folder / "core")
    result = kvmprof("guest", "modules", "--dump", guest.folder / "core")
    assert "virtio_console" in result.stdout
    assert (result.stdout, result.stderr) == (guest.modules.read_text(), "")


def test_stacks_are_the_workloads(kvmprof, guest):
    program = Symbols(subprocess.check_output(["nm", guest.folder / "guest_workload"], text=True))
    addresses = Symbols(guest.kallsyms.read_text()).addresses
    dump = guest.folder / "core"
    seen = set()
    for _ in range(MAX_DUMPS):
        time.sleep(0.02)
        guest.dump(dump)
        frames = re.findall(r"(?m)^\s+([0-9a-f]+) ([^+ ]+)\S* \(\[(.*)\]\)$",
                            kvmprof("guest", "stacks", "--dump", dump).stdout)
        kernel = [name for _, name, owner in frames if owner == "guest.kernel.kallsyms"]
        user = [program.names_at(int(address, 16))[0]
                for address, _, owner in frames if owner == "unknown"]
        if not kernel and user[0] == "spin_leaf" and "compute" in user:
            assert user[:4] == ["spin_leaf", "compute", "run_round", "main"]
            seen.add("user")
        if "get_random_bytes_user" in kernel[1:]:
            assert kernel[-len(READ_PATH) - 1:-1] == READ_PATH
            assert addresses[kernel[-1]] == addresses["entry_SYSENTER_32"]
            # The C library's read() keeps no frame, which hides it and its caller.
            assert user[1:3] == ["run_round", "main"]
            seen.add("kernel")
        if len(seen) == 2:
            break
    assert seen == {"user", "kernel"}
