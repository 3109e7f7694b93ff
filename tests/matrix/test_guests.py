"""Real guest kernels of several ages and kinds, against what each says of itself.

All are dumped in plain QEMU, and those that boot under the lab's KVM are also recorded there.
"""

import mmap
import os
import re
import time
from pathlib import Path

import pytest

from kvmlab import Guest, Host, build_program, emulate, fetch_kernel
from kvmlab.built_kernel import adopt_kernel
from support.truth import KERNEL_HALF
from support.workload_stacks import (SYSTEM_CALLS, Truth, guest_samples, record_workloads,
                                     stacks_of)

FRAME_POINTERS = "KVMPROF_FRAME_POINTER_KERNEL"
PACKAGES = {"5.10": "bullseye/linux-image-cloud-amd64", "6.1": "stock",
            "6.12": "newer",
            "newest": "trixie-backports/linux-image-cloud-amd64"}
# Some with exports, users and ORC tables.
MODULES = ["dummy", "loop", "vfat"]
BTF_HEADER = b"\x9f\xeb\x01\x00"
MIN_DUMPS, MAX_DUMPS = 20, 100
INTERRUPTS_ON = 1 << 9
SPINNING = ["vprintk_emit", "trace_event_buffer_commit", "ftrace_syscall_enter", "do_syscall_64"]


@pytest.fixture(scope="module")
def kernel_called(require):
    """Gives the lab's name for a kernel, and the modules to load."""
    missing = Host.missing_tools()
    require(not missing, f"the lab needs {', '.join(missing)}; run tools/setup")

    def find(name):
        if name in PACKAGES:
            return PACKAGES[name], MODULES
        require(os.environ.get(FRAME_POINTERS), "Debian has no x86-64 kernel with frame pointers; "
                f"name one in ${FRAME_POINTERS}, as docs/contributing.md says", optional=True)
        return adopt_kernel(Path(os.environ[FRAME_POINTERS])), []
    return find


def own_symbols(guest):
    """The kernel also lists code that it generates, which belongs to no module."""
    return [line for line in guest.kallsyms.read_text().splitlines()
            if not line.endswith(("[bpf]", "[__builtin__ftrace]"))]


def paging_levels(guest):
    """Linux hides the CPU's flag unless it uses it."""
    return 5 if "la57" in guest.run("cat /proc/cpuinfo").stdout.split() else 4


def has_btf(guest):
    return guest.run("test -e /sys/kernel/btf/vmlinux", status=None).returncode == 0


def assert_stacks_are_true(truth, stacks):
    stacks = [ips for ips in stacks if not truth.has(ips, "do_idle$|kthread$")]
    wrong = [ips for ips in stacks if not truth.is_exact(ips)]
    print(f"{len(stacks) - len(wrong)} of {len(stacks)} exact")
    print(truth.show(wrong))
    assert len(wrong) <= 0.1 * len(stacks)
    for function in "spin_leaf", SYSTEM_CALLS["read"]:
        assert any(truth.has(ips, function) for ips in stacks)


class TestDumps:
    @pytest.fixture(scope="class", ids="{0[0]}-{0[1]}-levels".format, params=[
        ("5.10", 4), ("6.1", 4), ("6.12", 5), ("newest", 5), ("frame-pointers", 4)])
    def guest(self, request, kernel_called, tmp_path_factory):
        name, levels = request.param
        package, modules = kernel_called(name)
        folder = tmp_path_factory.mktemp("dumps")
        files = {"guest_workload": build_program("guest_workload", folder)}
        with emulate(folder, fetch_kernel(package), files, memory="192M", modules=modules,
                     cpu="max" if levels == 5 else "max,la57=off") as guest:
            print(guest.run("uname -r").stdout)
            assert paging_levels(guest) == levels
            guest.start_workload()
            yield guest
        (folder / "core").unlink(missing_ok=True)

    @pytest.fixture
    def read(self, kvmprof, guest):
        """Runs a guest command on the last dump."""
        guest.dump(guest.folder / "core")
        return lambda *command: kvmprof("guest", *command, "--dump", guest.folder / "core")

    def assert_symbols_and_modules(self, guest, read):
        symbols, modules = read("kallsyms"), read("modules")
        assert symbols.stdout.splitlines() == own_symbols(guest)
        assert modules.stdout == guest.modules.read_text() != ""
        assert symbols.stderr + modules.stderr == ""

    def test_symbols_and_modules_are_the_guests_own(self, guest, read):
        self.assert_symbols_and_modules(guest, read)

    def test_they_stay_so_without_btf(self, guest, read, kvmprof):
        dump = guest.folder / "core"
        dump.chmod(0o600)
        with dump.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            for start in [match.start() for match in re.finditer(BTF_HEADER, content)]:
                content[start] = 0
        assert "BTF" in kvmprof("guest", "ps", "--dump", dump, status=1).stderr
        self.assert_symbols_and_modules(guest, read)

    def test_processes_are_listed(self, guest, read, require):
        require(has_btf(guest), "processes need BTF, which this kernel lacks", optional=True)
        pid = guest.run("pidof guest_workload").stdout.strip()
        listed = read("ps")
        assert re.search(rf"(?m)^ *{pid} .* /guest_workload /run/rounds$", listed.stdout)
        assert listed.stderr == ""

    def test_stacks_are_the_workloads(self, guest, read):
        truth = Truth(guest)
        stacks = []
        while len(stacks) < MIN_DUMPS or len(stacks) < MAX_DUMPS and not all(
                any(truth.has(ips, name) for ips in stacks) for name in ("spin_leaf", "ksys_read")):
            time.sleep(0.03)
            guest.dump(guest.folder / "core")
            addresses = re.findall(r"(?m)^\s+([0-9a-f]+) ", read("stacks").stdout)
            stacks.append([int(address, 16) for address in addresses])
        assert_stacks_are_true(truth, stacks)


class TestRecordings:
    @pytest.fixture(scope="class", ids=["newest", "frame-pointers"], params=[
        # Newer kernels reject the XSAVE size of the emulated CPU.
        ("newest", "noxsave no5lvl", None),
        # On AMD's Zen 3, each return goes through a thunk against SRSO.
        ("frame-pointers", "no5lvl", "host,family=25,model=1")])
    def guest(self, request, kernel_called, host):
        name, arguments, cpu = request.param
        package, modules = kernel_called(name)
        guest = Guest.start(host, name, kernel=package, append=arguments, modules=modules,
                            qemu=["-cpu", cpu] if cpu else [])
        guest.wait_until_ready()
        print(guest.run("uname -r").stdout)
        if cpu:
            guest.run("grep -i 'safe ret' /sys/devices/system/cpu/vulnerabilities/spec_rstack*")
        assert paging_levels(guest) == 4
        yield guest
        guest.stop()

    @pytest.fixture(scope="class")
    def recording(self, host, guest):
        return record_workloads(host, [guest], 8, host.shared / f"{guest.name}.data")

    def test_symbols_and_modules_are_the_guests_own(self, host, guest):
        symbols = host.run(["kvmprof", "guest", "kallsyms", guest.name])
        modules = host.run(["kvmprof", "guest", "modules", guest.name])
        assert symbols.stdout.splitlines() == own_symbols(guest)
        assert modules.stdout == guest.modules.read_text()
        assert symbols.stderr + modules.stderr == ""

    def test_stacks_are_the_workloads(self, guest, recording, kvmprof):
        truth = Truth(guest)
        stacks = stacks_of(kvmprof, recording, truth)
        assert len(stacks) >= 100
        assert_stacks_are_true(truth, stacks)

    def test_names_are_the_guests_own(self, guest, recording, kvmprof):
        kernel = Truth(guest).kernel
        frames = [frame for sample in guest_samples(kvmprof, recording.path)
                  for frame in sample.frames if frame.ip >= KERNEL_HALF]
        assert len(frames) >= 100
        assert [frame for frame in frames if frame.symbol not in kernel.names_at(frame.ip)] == []


def test_an_idle_guest_that_never_exits_is_not_taken_for_dead(host, kvmprof):
    """Its halts count as running while its clock rests, and qboot leaves no sign of a reset."""
    guest = Guest.start(host, "idle", qemu=["-overcommit", "cpu-pm=on", "-bios", "qboot.rom"])
    guest.wait_until_ready()
    path = host.shared / "idle.data"
    try:
        notes = host.run(f"kvmprof record -N --vm idle -F 99 -o {path} -- sleep 15").stderr
    finally:
        guest.stop()
    print(notes)
    names = [sample.stack[0] for sample in guest_samples(kvmprof, path)]
    idle = [name for name in names if "halt" in name or "idle" in name]
    print(f"{len(idle)} of {len(names)} samples are idle")
    assert "rebooted" not in notes and "[unknown]" not in names
    assert len(idle) >= 500


@pytest.mark.parametrize("firmware", ["bios-256k.bin", "qboot.rom"])
def test_a_guest_that_spins_with_interrupts_off(host, kvmprof, firmware):
    """With tp_printk a tracepoint prints with interrupts off, and printk_delay makes that last."""
    guest = Guest.start(host, "stuck", append="tp_printk", qemu=["-bios", firmware])
    guest.wait_until_ready()
    try:
        guest.run("""mount -t tracefs none /sys/kernel/tracing
            echo 1 > /sys/kernel/tracing/events/syscalls/sys_enter_sync/enable
            (sleep 1; echo 10000 > /proc/sys/kernel/printk_delay; while sync; do :; done) &""")
        host.run("sleep 3")
        registers = guest.qmp("human-monitor-command", **{"command-line": "info registers"})
        assert not int(re.search(r"RFL=(\w+)", registers)[1], 16) & INTERRUPTS_ON
        for options in "", "-g":
            path = host.shared / f"stuck-{firmware}{options}.data"
            notes = host.run(
                f"kvmprof record -N --vm stuck -F 99 {options} -o {path} -- sleep 3").stderr
            assert "spins with interrupts off" in notes and "rebooted" not in notes
            stacks = [sample.stack for sample in guest_samples(kvmprof, path)]
            assert len(stacks) >= 100 and not any(stack[0] == "[unknown]" for stack in stacks)
    finally:
        guest.stop()
    whole = [stack for stack in stacks if [name for name in stack if name in SPINNING] == SPINNING]
    print(f"{len(whole)} of {len(stacks)} stacks are whole")
    assert len(whole) >= 0.9 * len(stacks)
