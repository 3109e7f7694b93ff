"""Guests of a VMM with crosvm's mappings, of libvirt, and with Proxmox's command line."""

import re
import signal
import time

import pytest

from kvmlab import Guest, build_program, fetch_kernel
from kvmlab.channel import check_console
from kvmlab.guest import BOOT_SECONDS
from support import deviceless_guest
from support.deviceless_guest import KALLSYMS_SIZE, KALLSYMS_START, save_kallsyms
from support.live_guests import (
    WAYS, assert_workload_is_seen, own_symbols, read_symbols, with_vmid_option)

UUID = "5f0c1d6e-8a34-4b7e-9c21-3d5e7f90ab12"
DOMAIN = """<domain type="kvm">
  <name>web1</name> <uuid>{uuid}</uuid> <memory unit="MiB">256</memory> <vcpu>1</vcpu>
  <os>
    <type machine="q35">hvm</type> <cmdline>{arguments}</cmdline>
    <kernel>/tmp/vmlinuz</kernel> <initrd>/tmp/initramfs</initrd>
  </os>
  <features><acpi/></features> <cpu mode="host-passthrough"/>
  <devices>
    <serial type="file"><source path="{console}"/></serial>
    <controller type="usb" model="none"/> <memballoon model="none"/>
  </devices>
</domain>"""
# The lab's /etc is read-only, and may lack the user as whom Debian's libvirt runs QEMU.
START_LIBVIRT = """set -e
    mkdir -p /run/etc /var/log/libvirt /var/lib /var/cache /dev/pts; ln -s /run /var/run
    mount -t devpts devpts /dev/pts; chmod a+rw /dev/kvm
    { grep -v libvirt-qemu /etc/passwd; echo libvirt-qemu:x:64055:64055::/:; } > /run/etc/passwd
    { grep -v libvirt-qemu /etc/group; echo libvirt-qemu:x:64055:; } > /run/etc/group
    for file in passwd group; do mount --bind /run/etc/$file /etc/$file; done
    mount -t tmpfs tmpfs /etc/libvirt
    # The lab's root is an initramfs, of which libvirt cannot make a mount namespace.
    echo 'namespaces = []' > /etc/libvirt/qemu.conf
    printf '%s = "none"\\n' auth_unix_ro auth_unix_rw > /etc/libvirt/libvirtd.conf
    virtlogd --daemon; libvirtd --daemon"""


def wait_for_workload(host, console, vmm=None):
    deadline = time.monotonic() + BOOT_SECONDS
    while deviceless_guest.READY not in console.read_text(errors="replace"):
        host.check()
        check_console(console, "the guest")
        assert not (vmm and vmm.poll()) and time.monotonic() < deadline, f"see {console}"
        time.sleep(0.2)


def record(host, vm, wrapper=()):
    path = host.shared / "perf.data"
    print(host.run([*wrapper, "kvmprof", "record", "-N", "--vm", vm, "-g", "-o", path,
                    "--", "sleep", "3"]).stderr)
    return path


def guest_list(host, vm):
    header, row = map(str.split, host.run(["kvmprof", "guest", "list", "--vm", vm])
                      .stdout.splitlines())
    return dict(zip(header, row))


@pytest.fixture(scope="module")
def files(host):
    deviceless_guest.write_guest(host.shared / "deviceless", fetch_kernel("stock"))
    return host.shared / "deviceless"


class TestCrosvmsMappings:
    @pytest.fixture(scope="class")
    def vmm(self, host, files):
        """Linux takes pages from above the hole first, so that is where the workload's lie."""
        job = host.spawn([build_program("linux_vmm", files), 3328 + 256, files / "vmlinuz",
                          files / "initramfs", deviceless_guest.ARGUMENTS])
        try:
            wait_for_workload(host, job.folder / "out", job)
            save_kallsyms(host.run(deviceless_guest.print_kallsyms(job.pid)).raw_stdout,
                          files / "kallsyms")
            yield job.pid
        finally:
            job.send_signal(signal.SIGKILL)
            job.wait(status=None)

    @pytest.mark.parametrize("way", WAYS)
    def test_names_and_stacks(self, host, files, vmm, kvmprof, way):
        assert host.run(f"grep -c memfd: /proc/{vmm}/maps").stdout == "4\n"
        assert read_symbols(host, vmm, WAYS[way]) == own_symbols(files / "kallsyms")
        assert_workload_is_seen(kvmprof, record(host, vmm, WAYS[way]), vmm, files)


class TestLibvirt:
    @pytest.fixture(scope="class")
    def vmm(self, require, host, files):
        require(host.run("command -v libvirtd virsh", status=None).stdout.count("\n") == 2,
                "libvirt is not installed; run tools/setup matrix")
        host.run(START_LIBVIRT)
        (files / "domain.xml").write_text(DOMAIN.format(
            uuid=UUID, arguments=deviceless_guest.ARGUMENTS, console=files / "console.log"))
        host.run(f"cp {files}/vmlinuz {files}/initramfs /tmp; virsh create {files}/domain.xml",
                 timeout=BOOT_SECONDS)
        try:
            wait_for_workload(host, files / "console.log")
            memory = host.run(f"""virsh -q qemu-monitor-command web1 --hmp \
                'pmemsave {KALLSYMS_START} {KALLSYMS_SIZE} "/tmp/memory"' >&2; cat /tmp/memory""")
            save_kallsyms(memory.raw_stdout, files / "kallsyms")
            yield host.run("cat /run/libvirt/qemu/web1.pid").stdout.strip()
        finally:
            host.run("virsh destroy web1")

    @pytest.mark.parametrize("vm, way", [("web1", "memslots"), (UUID, "inferred")])
    def test_names_and_stacks(self, host, files, vmm, kvmprof, vm, way):
        status = host.run(f"cat /proc/{vmm}/status").stdout
        assert re.search(r"Uid:\s+64055", status) and re.search(r"Seccomp:\s+2", status)
        listed = guest_list(host, vm)
        assert (listed["NAME"], listed["PID"]) == ("web1", vmm)
        assert read_symbols(host, vm, WAYS[way]) == own_symbols(files / "kallsyms")
        assert_workload_is_seen(kvmprof, record(host, vm, WAYS[way]), vm, files)


class TestProxmox:
    VMID = "100"

    @pytest.fixture(scope="class")
    def guest(self, host, compile_program):
        """With memory hot-plug, Proxmox gives all beyond the first gigabyte as DIMMs."""
        dimms = "".join(f"""
            -object memory-backend-ram,id=mem-dimm{n},size=512M
            -device pc-dimm,id=dimm{n},memdev=mem-dimm{n},node=0""" for n in range(4))
        guest = Guest.start(
            host, "db", memory="size=1024,slots=255,maxmem=524288M",
            append="memhp_default_state=online", wrapper=with_vmid_option(host, compile_program),
            qemu=f"""-id {self.VMID} -name db,debug-threads=on -no-shutdown
            -smbios type=1,uuid={UUID} -smp 1,sockets=1,cores=1,maxcpus=1
            -object memory-backend-ram,id=ram-node0,size=1024M
            -numa node,nodeid=0,cpus=0,memdev=ram-node0 {dimms}""".split())
        try:
            guest.wait_until_ready()
            guest.start_workload()
            yield guest
        finally:
            guest.stop()

    @pytest.mark.parametrize("way", WAYS)
    def test_names_and_stacks(self, host, guest, kvmprof, way):
        total = int(guest.run("grep MemTotal /proc/meminfo").stdout.split()[1])
        assert total > 2560 << 10, "the DIMMs are not online"
        listed = guest_list(host, self.VMID)
        assert (listed["NAME"], listed["PID"]) == ("db", str(guest.pid))
        assert read_symbols(host, self.VMID, WAYS[way]) == own_symbols(guest.kallsyms)
        assert_workload_is_seen(kvmprof, record(host, self.VMID, WAYS[way]), UUID, guest.folder)
