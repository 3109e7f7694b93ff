"""A host on the newest kernel that Debian has."""

import signal

import pytest

from kvmlab import Guest, build_program
from support.check import abilities
from support.exits import exit_counts, vcpu_rows
from support.live_guests import WAYS, assert_workload_is_seen, own_symbols, read_symbols
from support.owners import check_owners
from support.vmms import Vmm, threads_of, wait_until

KVM_WORKER = "kvm-nx-lpage-re"


@pytest.fixture(scope="module")
def host(start_host):
    host = start_host("trixie-backports/linux-image-amd64")
    print(host.run("uname -r").stdout)
    yield host
    host.stop()


@pytest.fixture(scope="module")
def guest(host):
    guest = Guest.start(host, "stock", machine="pc,max-ram-below-4g=128M", memory="384M")
    guest.wait_until_ready()
    return guest


def test_a_guest_that_never_halts_has_no_halts(host, kvmprof):
    """KVM's worker is a thread of the VMM, and looks as if it slept in KVM_RUN."""
    path = host.shared / "busy.data"
    vmm = host.spawn([build_program("guest_code_vmm", host.shared), 0, 120])
    try:
        wait_until(lambda: KVM_WORKER in {t.name for t in threads_of(host, vmm.pid).values()})
        host.run(f"kvmprof exits record --vm {vmm.pid} -o {path} -- sleep 2")
    finally:
        vmm.send_signal(signal.SIGALRM)
        vmm.wait()
    text = kvmprof("exits", "report", "-i", path).stdout
    print(text)
    row, = vcpu_rows(text).values()
    assert row["Halted"] == 0 and row["Guest"] > 0
    assert ("hlt",) not in exit_counts(text, "Reason")


def test_kicks_count_under_their_address(host, kvmprof):
    path = host.shared / "kicks.data"
    host.run(["kvmprof", "exits", "record", "-o", path, "--",
              build_program("kicking_vmm", host.shared), 321])
    text = kvmprof("exits", "report", "-i", path, "-s", "address").stdout
    assert exit_counts(text, "Address") == {("0x30000000:W",): 321}


def test_a_vm_is_charged_for_its_workers(host, kvmprof):
    """The vhost worker is a thread of the VMM, and the PIT's is still the kernel's."""
    check_owners(host, kvmprof)


def test_an_idle_guest_is_halted(host, guest, kvmprof):
    path = host.shared / "idle.data"
    host.run(f"kvmprof exits record --vm {guest.name} -o {path} -- sleep 2")
    row, = vcpu_rows(kvmprof("exits", "report", "-i", path).stdout).values()
    assert row["Halted"] > 50


@pytest.mark.parametrize("way", WAYS)
def test_names_and_stacks(host, guest, kvmprof, way):
    assert read_symbols(host, guest.name, WAYS[way]) == own_symbols(guest.kallsyms)
    path = host.shared / f"{way}.data"
    vmm = Vmm(host, guest.pid)
    before = vmm.state()
    job = host.spawn([*WAYS[way], "kvmprof", "record", "-N", "--vm", guest.name, "-g", "-o", path])
    try:
        with guest.working():
            wait_until(vmm.is_traced)
            host.run("sleep 3")
            traced = {tid for tid, thread in threads_of(host, guest.pid).items() if thread.tracer}
    finally:
        job.send_signal(signal.SIGINT)
        print(job.wait().stderr)
    assert traced == {vcpu["thread-id"] for vcpu in guest.qmp("query-cpus-fast")}
    assert vmm.state() == before
    assert_workload_is_seen(kvmprof, path, guest.name, guest.folder)


def test_check(host, guest):
    found = abilities(host.run("kvmprof check").stdout)
    assert f"vm:{guest.pid}" in found
    # The emulated CPU has no counters.
    assert {name for name, ability in found.items() if ability.answer != "yes"} == {
        "counters", "guest-cycles"}
    hidden = host.run([*WAYS["inferred"], "kvmprof", "check", "memslots"], status=1)
    assert abilities(hidden.stdout)["memslots"].answer == "n/a"
