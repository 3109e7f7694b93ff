"""What the host does for a VM, against the host's own accounts."""

from support.exports import folded_counts
from support.owners import check_owners


def test_a_vm_is_charged_for_its_kernel_threads(host, kvmprof):
    check_owners(host, kvmprof)


def test_wall_clock_time_of_an_idle_vm(host, guests, kvmprof):
    guest, path = guests[0], host.shared / "waits.data"
    host.run(f"kvmprof record --vm {guest.name} --off-cpu -F 199 -o {path} -- sleep 1")

    def folded(*options):
        return folded_counts(kvmprof(
            "export", "-i", path, "--kallsyms", kallsyms, "--wall-clock", "--levels", "owner,side",
            *options).stdout)

    kallsyms = host.shared / "host-kallsyms"
    host.run(f"cat /proc/kallsyms > {kallsyms}")
    of_host = folded("-e", "cpu-clock", "-e", "offcpu-time")
    assert {stack[0] for stack in of_host} == {guest.name}
    for wait in ("kvm_vcpu_block", "do_sys_poll"):  # the vCPU, and QEMU's main loop
        assert sum(time for stack, time in of_host.items() if wait in stack) > 5e5, wait
    assert not any("kvm_vcpu_block" in stack for stack in folded() if "[waiting]" in stack)
