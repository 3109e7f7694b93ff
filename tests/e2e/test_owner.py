"""The keys `owner` and `side` on recordings like perf's, which describe no VMs."""

import pytest

from support import crafted
from support.exits import KERNEL
from support.exports import folded_counts
from support.parse import report_rows

VMM, KTHREADD, HOST_KERNEL = 200, 2, 1


def thread(pid, name, parent=KTHREADD):
    return crafted.fork(pid, parent) + crafted.comm(name, pid)


def in_kernel(pid, count=1):
    return crafted.sample(ip=KERNEL, pid=pid, mode=HOST_KERNEL) * count


def in_guest(pid, count=1):
    return crafted.sample(ip=KERNEL, pid=pid, mode=crafted.GUEST_KERNEL) * count


@pytest.fixture
def table(kvmprof, tmp_path):
    def read(records, *options):
        (tmp_path / "perf.data").write_bytes(
            crafted.start() + thread(VMM, b"CPU 0/KVM", parent=1) + records)
        text = kvmprof("report", "--stdio", "-n", "-g", "none", "-s", "owner,side", *options).stdout
        return {row.keys: row.samples for row in report_rows(text) if row.samples}
    return read


BUSY = (thread(201, b"vhost-200") + thread(202, b"kvm-pit/200") + thread(203, b"kworker/0:1")
        + crafted.sample(pid=VMM) * 3 + in_kernel(201, 4) + in_kernel(202) + in_kernel(203, 6)
        + in_guest(VMM, 7) + in_kernel(VMM, 4) + crafted.sample(pid=300))


def test_a_vm_has_three_sides_from_the_start(table):
    assert table(BUSY) == {("200", "guest"): 7, ("200", "host-kernel"): 9, ("200", "vmm"): 3,
                           ("[host]", "host-kernel"): 6, ("[host]", "host-user"): 1}


def test_filters_and_exports(table, kvmprof):
    assert table(BUSY, "--owner", VMM, "--side", "vmm,guest") == {
        ("200", "guest"): 7, ("200", "vmm"): 3}
    assert "the recording has: 200" in kvmprof("script", "--owner", "web1").stderr
    assert "host-kernel" in kvmprof("script", "--side", "host", status=2).stderr
    stacks = folded_counts(
        kvmprof("export", "--levels", "owner,side", "--side", "host-kernel").stdout)
    assert {stack[:-1]: count for stack, count in stacks.items()} == {
        ("200", "host-kernel", "vhost-200"): 4, ("200", "host-kernel", "kvm-pit/200"): 1,
        ("200", "host-kernel", "CPU 0/KVM"): 4, ("host-kernel", "kworker/0:1"): 6}
    assert "[guest]" in kvmprof("diff", "-s", "owner,side", "perf.data", "perf.data").stdout
    assert "Owner" not in kvmprof("report", "--stdio", "-s", "o,comm").stdout


@pytest.mark.parametrize("stranger", [
    thread(201, b"vhost-200", parent=1),
    thread(201, b"CPU 0/KVM", parent=1),
    thread(201, b"vhost-200") + crafted.mapping(b"/sbin/modprobe", pid=201),
    thread(201, b"kvm-pit/200") + thread(202, b"kvm-pit/200"),
    thread(201, b"kvm-pit/1"),
    thread(201, b"vhost-200") + crafted.exit_of(201) + thread(201, b"kworker/0:1"),
    thread(201, b"vhost-200") + thread(VMM, b"CPU 0/KVM", parent=1),
], ids=["program", "named as a vCPU", "usermode helper", "two PITs", "pid namespace",
        "helper's pid reused", "VMM's pid reused"])
def test_a_name_alone_charges_no_vm(table, stranger):
    assert table(stranger + in_guest(VMM) + in_kernel(201)) == {
        ("200", "guest"): 1, ("[host]", "host-kernel"): 1}


def test_a_later_process_with_the_vmms_pid_is_the_hosts(table):
    records = (in_guest(VMM) + crafted.exit_of(VMM) + thread(VMM, b"cron", parent=1)
               + crafted.sample(pid=VMM))
    assert table(records) == {("200", "guest"): 1, ("[host]", "host-user"): 1}
