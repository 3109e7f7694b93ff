"""What a production host does to a guest: plugs memory and CPUs in, merges its pages, swaps it out.

The tests share one guest, and the last one makes it panic.
"""

import re
import signal
from collections import Counter
from contextlib import contextmanager

import pytest

from kvmlab import Guest, build_program, fetch_kernel
from kvmlab.crowd import probes_of, resting_vms
from kvmlab.initramfs import decompress_module
from support.live_guests import WAYS, own_symbols, read_symbols, with_vmid_option
from support.parse import script_samples
from support.truth import Symbols
from support.vmms import Vmm, wait_until

MIB = 1 << 20
PAGE = 4096
BLOCKS = "/sys/devices/system/memory"
VMID = "900100"
KSM = "/sys/kernel/mm/ksm"


@pytest.fixture(scope="module")
def guest(host, compile_program):
    """As Proxmox starts one with memory hot-plug: most RAM comes as DIMMs."""
    guest = Guest.start(
        host, "grown", kernel="newer", memory="size=256M,slots=8,maxmem=8G", modules=["virtio_mem"],
        append="memhp_default_state=online_kernel", wrapper=with_vmid_option(host, compile_program),
        qemu=f"""-id {VMID} -name grown -smp 1,sockets=2,maxcpus=2
        -object memory-backend-ram,id=node,size=256M -numa node,nodeid=0,memdev=node
        -object memory-backend-ram,id=a,size=128M -device pc-dimm,memdev=a,node=0
        -object memory-backend-ram,id=b,size=128M -device pc-dimm,memdev=b,node=0
        -object memory-backend-ram,id=c,size=256M -device virtio-mem-pci,id=vm,memdev=c""".split())
    guest.wait_until_ready()
    yield guest
    guest.stop()


@pytest.mark.parametrize("way", WAYS)
def test_a_guest_with_dimms_has_all_symbols_and_processes(host, guest, way):
    assert read_symbols(host, guest.name, WAYS[way]) == own_symbols(guest.kallsyms)
    with guest.working():
        pid = guest.run("pidof guest_workload").stdout.strip()
        listed = host.run([*WAYS[way], "kvmprof", "guest", "ps", guest.name])
    assert re.search(rf"(?m)^ *{pid} .* /guest_workload /run/rounds$", listed.stdout)
    assert listed.stderr == ""


def test_a_vmid_chooses_the_guest(host, guest):
    _, row = host.run(["kvmprof", "guest", "list", "--vm", VMID]).stdout.splitlines()
    assert row.split()[:2] == [guest.name, str(guest.pid)]


@contextmanager
def recording(host, guest, path, wrapper=()):
    job = host.spawn([*wrapper, "kvmprof", "record", "-N", "--vm", guest.name, "-g", "-o", path])
    try:
        wait_until(Vmm(host, guest.pid).is_traced)
        yield
    finally:
        job.send_signal(signal.SIGINT)
        print(job.wait().stderr)


def workload_samples(kvmprof, path, *options):
    shown = kvmprof("script", "-i", path, "--vm", "all", "--comms", "guest_workload", *options)
    return script_samples(shown.stdout)


def assert_stacks_are_whole(samples):
    """The workload's stacks all end in three functions of its own."""
    whole = [s for s in samples if [f.dso for f in s.frames[-3:]] == ["/guest_workload"] * 3]
    assert len(whole) >= max(30, 0.85 * len(samples))


@pytest.mark.parametrize("way, device", [
    ("inferred", "virtio-mem"), ("inferred", "dimm"), ("memslots", "dimm")])
def test_memory_that_comes_during_a_recording(host, guest, kvmprof, way, device):
    """A program's pages come from movable memory first, and only the new memory is that."""
    def movable_blocks():
        return guest.run(f"""for block in {BLOCKS}/memory*; do
            [ "$(cat $block/state $block/valid_zones | xargs)" != "online Movable" ] || echo $block
            done""").stdout.split()

    path = host.shared / f"{way}-{device}.data"
    guest.run(f"echo online_movable > {BLOCKS}/auto_online_blocks")
    with recording(host, guest, path, WAYS[way]):
        if device == "dimm":
            guest.qmp("object-add", **{"qom-type": "memory-backend-ram"}, id=way, size=128 * MIB)
            guest.qmp("device_add", driver="pc-dimm", memdev=way)
        else:
            guest.qmp("qom-set", path="vm", property="requested-size", value=128 * MIB)
        block, = wait_until(movable_blocks)
        with guest.working():
            host.run("sleep 4")
    guest.run(f"echo offline > {block}/state")
    # Without memslots, it takes a failed read to learn of the new memory.
    samples = workload_samples(kvmprof, path)
    assert_stacks_are_whole(samples[len(samples) // 2:])


def test_a_vcpu_that_comes_during_a_recording(host, guest, kvmprof):
    path = host.shared / "vcpu.data"
    with recording(host, guest, path):
        guest.qmp("device_add", driver="host-x86_64-cpu",
                  **{"socket-id": 1, "core-id": 0, "thread-id": 0})
        guest.run("until echo 1 > /sys/devices/system/cpu/cpu1/online; do sleep 0.2; done")
        with guest.working():
            guest.run("taskset -p 2 $(pidof guest_workload)")
            host.run("sleep 4")
    assert_stacks_are_whole(workload_samples(kvmprof, path))
    vcpus = kvmprof("script", "-i", path, "--comms", "guest_workload", "-F", "vcpu").stdout.split()
    assert Counter(vcpus).most_common(1)[0][0] == "1"


def test_the_first_samples_have_stacks(host, guest, kvmprof):
    path = host.shared / "first.data"
    with guest.working():
        notes = host.run(f"kvmprof record -N --vm {guest.name} -g -o {path} -- sleep 1").stderr
    assert "not traced" not in notes
    assert_stacks_are_whole(workload_samples(kvmprof, path))


def test_guests_of_one_kernel_share_its_tables(host, guests, guest, kvmprof):
    """The idle one joins later, and so gets its tables from the other."""
    path = host.shared / "twins.data"
    with resting_vms(host, 2):
        job = host.spawn(["kvmprof", "record", "-N", "--vm", "all", "-g", "-o", path])
        try:
            for twin in guests[1], guest:
                with twin.working():
                    wait_until(Vmm(host, twin.pid).is_traced)
                    host.run("sleep 2")
            wait_until(lambda: len(probes_of(host, job.pid)) == 5)
        finally:
            job.send_signal(signal.SIGINT)
            print(job.wait().stderr)
    for twin in guests[1], guest:
        truth = Symbols(twin.kallsyms.read_text())
        samples = script_samples(kvmprof("script", "-i", path, "--vm", twin.name).stdout)
        leaves = [sample.frames[0] for sample in samples if "do_syscall_64" in sample.stack]
        assert len(leaves) >= 5
        assert all(leaf.symbol in truth.names_at(leaf.ip) for leaf in leaves)
    # Of the three Linux guests, two have the same kernel. Only a kernel's table takes several
    # records, of which the first has kind 13 and the flag 1.
    tables = re.findall(rb"(?s)KVMPROF!\x01\x00\x0d\x00\x01", path.read_bytes())
    assert len(tables) == len({twin.kernel.image for twin in (*guests, guest)})


def number(host, key, path):
    return int(re.search(rf"(?m)^{key}:?\s+(\d+)", host.run(["cat", path]).stdout)[1])


def test_merged_pages_stay_merged(host, guests, guest):
    """One of the other guests runs the same kernel, so their tables of symbols and types merge."""
    def pss():
        return number(host, "Pss", f"/proc/{guest.pid}/smaps_rollup")

    guest.qmp("stop")
    before = pss()
    try:
        host.run(f"""cd {KSM}; echo 5000 > pages_to_scan; echo 1 > run
            until [ $(< full_scans) -ge 3 ]; do sleep 0.5; done; echo 100 > pages_to_scan""",
                 timeout=600)
        merged = pss()
        assert merged < before - 4096
        copies = number(host, "cow_ksm", "/proc/vmstat")
        assert read_symbols(host, guest.name) == own_symbols(guest.kallsyms)
        host.run(f"kvmprof record -N --vm {guest.name} -g -o /dev/null -- sleep 1")
        assert pss() - merged < 1024
        # The other guests run meanwhile, and write to a few.
        assert number(host, "cow_ksm", "/proc/vmstat") - copies < MIB // PAGE
    finally:
        host.run(f"echo 2 > {KSM}/run; echo 0 > {KSM}/run", timeout=600)
        guest.qmp("cont")


def test_little_more_than_the_tables_is_swapped_in(host, guest):
    module, = fetch_kernel("stock").module_files(["brd"])
    decompress_module(module, host.shared / "brd.ko")
    page_out = build_program("page_out", host.shared)
    addresses = {line.split()[2]: int(line.split()[0], 16) for line in own_symbols(guest.kallsyms)}
    types = addresses["__stop_BTF"] - addresses["__start_BTF"]
    # A symbol takes 4 bytes for its address, and about 13 for its name.
    tables = types + 17 * len(addresses)

    guest.qmp("stop")
    try:
        host.run(f"""set -e; /busybox insmod brd.ko rd_nr=1 rd_size={1 << 20}
            mkswap /dev/ram0; swapon /dev/ram0; {page_out} {guest.pid}""")
        assert number(host, "VmSwap", f"/proc/{guest.pid}/status") > 64 << 10
        before = number(host, "pswpin", "/proc/vmstat")
        assert read_symbols(host, guest.name) == own_symbols(guest.kallsyms)
        swapped_in = PAGE * (number(host, "pswpin", "/proc/vmstat") - before)
        print(f"swapped in {swapped_in / MIB:.1f} MiB for tables of {tables / MIB:.1f} MiB")
        assert types < swapped_in < tables + 3 * MIB
    finally:
        host.run("swapoff /dev/ram0; /busybox rmmod brd", status=None)
        guest.qmp("cont")


def test_a_guest_that_has_panicked(host, guest, kvmprof):
    guest.run("(sleep 3; echo c > /proc/sysrq-trigger) &")
    wait_until(lambda: "end Kernel panic" in (guest.folder / "console.log").read_text("latin-1"))
    for options in "", "-g":
        path = host.shared / f"panic{options}.data"
        notes = host.run(
            f"kvmprof record -N --vm {guest.name} -F 99 {options} -o {path} -- sleep 2").stderr
        assert "has panicked" in notes and "rebooted" not in notes
        samples = script_samples(kvmprof("script", "-i", path, "--vm", "all").stdout)
        assert len(samples) >= 30
        assert not any("[unknown]" in sample.stack[:1] for sample in samples)
    assert sum("sysrq_handle_crash" in sample.stack for sample in samples) > 0.9 * len(samples)
