"""The `guest` commands, which read a running guest's memory out of its VMM."""

import re
import signal
from contextlib import contextmanager

import pytest

from kvmlab import Guest
from support.check import abilities
from support.json_output import checked_json

AS_NOBODY = "setpriv --reuid=nobody --regid=nogroup --clear-groups"
GROWTH_ALLOWED_KIB = 256


@pytest.fixture(scope="module")
def odd_guests(host):
    """Linux takes pages from above the hole first, so that is where their modules lie."""
    host.run("echo 96 > /proc/sys/vm/nr_hugepages")
    numa = Guest.start(host, "numa", machine="pc,max-ram-below-4g=128M", memory="384M", qemu="""
        -object memory-backend-file,id=b,size=192M,mem-path=/dev/shm/numa,share=on
        -object memory-backend-memfd,id=a,size=192M,hugetlb=on
        -numa node,nodeid=0,memdev=a -numa node,nodeid=1,memdev=b,cpus=0""".split())
    micro = Guest.start(host, "big-micro", kernel="newer", machine="microvm", memory="3200M",
                        modules=["dummy"])
    try:
        numa.wait_until_ready()
        micro.wait_until_ready()
        yield numa, micro
    finally:
        numa.stop()
        micro.stop()
        host.run("rm /dev/shm/numa; echo 0 > /proc/sys/vm/nr_hugepages")


@contextmanager
def paused(guest):
    guest.qmp("stop")
    try:
        yield
    finally:
        guest.qmp("cont")


@contextmanager
def not_growing(host, pid):
    """Counts the VMM's pages, its page tables, and what its backing files hold."""
    def kibibytes():
        text = host.run(f"""grep -E '^(VmRSS|VmPTE|HugetlbPages):' /proc/{pid}/status
            find -L /proc/{pid}/fd -type f -size +100M -printf '%k\\n'""").stdout
        return sum(map(int, re.findall(r"\d+", text)))
    before = kibibytes()
    yield
    assert kibibytes() - before <= GROWTH_ALLOWED_KIB


def assert_equal_to_its_proc(host, guest):
    for command, truth in ("kallsyms", guest.kallsyms), ("modules", guest.modules):
        result = host.run(["kvmprof", "guest", command, guest.name])
        assert result.stderr == ""
        # The kernel also lists code that it generates, which belongs to no module.
        expected = [line for line in truth.read_text().splitlines()
                    if not line.endswith(("[bpf]", "[__builtin__ftrace]"))]
        assert result.stdout.splitlines() == expected


def test_symbols_and_modules_equal_the_guests_own(host, guests):
    for guest in guests:
        guest.save_truth()
        assert "\t[" in guest.kallsyms.read_text()
        with paused(guest), not_growing(host, guest.pid):
            assert_equal_to_its_proc(host, guest)


def test_list_adds_releases_only_when_asked(host, guests):
    header, *rows = map(str.split, host.run("kvmprof guest list --vm all").stdout.splitlines())
    assert header[-1] == "KERNEL"
    releases = {row[0]: row[-1] for row in rows}
    for guest in guests:
        assert releases[guest.name] == guest.run("uname -r").stdout.strip()
    vms = checked_json(host.run("kvmprof guest list --json --vm all").stdout, "guest_list")["vms"]
    assert {(guest.name, releases[guest.name]) for guest in guests} <= {
        (vm["name"], vm["kernel_release"]) for vm in vms}
    assert "KERNEL" not in host.run("kvmprof guest list").stdout


def test_other_machines_and_backings(host, odd_guests):
    for guest in odd_guests:
        assert re.search(r"^100000000-\w+ : System RAM", guest.run("cat /proc/iomem").stdout, re.M)
        assert guest.modules.read_text()
        with paused(guest), not_growing(host, guest.pid):
            assert_equal_to_its_proc(host, guest)


@pytest.fixture(scope="module")
def unbooted(host):
    """The pid of a VMM that belongs to nobody, and whose guest has not run at all."""
    host.run("chmod a+rw /dev/kvm")
    vmm = host.spawn(f"""{AS_NOBODY} qemu-system-x86_64 -name unbooted -S
        -accel kvm -nodefaults -display none -m 2G -machine memory-backend=ram
        -object memory-backend-memfd,id=ram,size=2G""".split())
    try:
        host.run("until kvmprof guest list | grep -q unbooted; do sleep 0.2; done", timeout=60)
        yield vmm.pid
    finally:
        vmm.send_signal(signal.SIGKILL)
        vmm.wait(status=None)


def test_a_guest_that_has_not_booted(host, unbooted):
    with not_growing(host, unbooted):
        result = host.run("kvmprof guest kallsyms unbooted", status=1)
    assert result.stdout == ""
    assert "VM unbooted: " in result.stderr and "has not booted yet" in result.stderr

    listed = host.run("kvmprof guest list --vm unbooted")
    assert listed.stdout.split()[-1] == "-" and "has not booted yet" in listed.stderr


def test_an_unprivileged_user_is_told_what_is_missing(host, guests, unbooted):
    result = host.run(f"{AS_NOBODY} kvmprof guest kallsyms {guests[0].pid}", status=1)
    assert "root" in result.stderr

    # Yama lets a user see its own VMM, but not read it.
    scope = "/proc/sys/kernel/yama/ptrace_scope"
    result = host.run(f"""was=$(< {scope}); trap 'echo $was > {scope}' EXIT; echo 1 > {scope}
        {AS_NOBODY} kvmprof guest kallsyms unbooted""", status=1)
    assert "ptrace_scope is 1" in result.stderr and "CAP_SYS_PTRACE" in result.stderr


def test_check_tells_a_user_what_their_own_vm_lacks(host, unbooted):
    def check(paranoid, scope):
        return abilities(host.run(f"""cd /proc/sys/kernel
            before=($(cat perf_event_paranoid yama/ptrace_scope))
            set_both() {{ echo $1 > perf_event_paranoid; echo $2 > yama/ptrace_scope; }}
            set_both {paranoid} {scope}; {AS_NOBODY} kvmprof check; set_both ${{before[@]}}
            """).stdout)[f"vm:{unbooted}"]

    assert "may not be traced" in check(1, 1).detail
    assert "may not be sampled" in check(2, 0).detail
    assert check(1, 0).answer == "yes"
