"""`stat --vm` on real KVM, against the host's debugfs and /proc."""

import json

import pytest

from kvmlab import build_program

# Starts counted_vmm as the coprocess VMM. `round` has its guest write to a port 500 times.
COUNTED_VMM = """
    round() { echo >&${VMM[1]}; read <&${VMM[0]}; }
    tell() { echo $1 >&7; read -N 4 -t 60 <&8 || exit 1; }
    rm -f /tmp/ctl /tmp/ack; mkfifo /tmp/ctl /tmp/ack; exec 7<>/tmp/ctl 8<>/tmp/ack
    start() { coproc VMM { exec $1 --name=$2; }; round; }
    """
CONTROLLED = "--control fd:7,8 -j --log-fd 1"


@pytest.fixture(scope="module")
def vmm(host):
    return build_program("counted_vmm", host.shared)


def counts_of(text, vm):
    rows = [json.loads(line) for line in text.splitlines()]
    return [row for row in rows if row["vm"] == vm]


def values_of(rows):
    return {row["event"]: float(row["counter-value"]) for row in rows}


def test_each_vm_has_what_the_host_says_of_it(host, guests):
    """The truth is read before and after kvmprof, and at both ends of its command."""
    busy, idle = guests
    pid = busy.vmm.pid
    script = f"""mount -t debugfs debugfs /sys/kernel/debug
        truth() {{ echo $(cat /sys/kernel/debug/kvm/{pid}-*/exits) \\
            $(cut -d' ' -f43 /proc/{pid}/stat); }}
        export -f truth; truth
        kvmprof stat --vm all -x, -- bash -c 'truth; sleep 1; truth'; truth"""
    with busy.working():
        result = host.run(["unshare", "-m", "bash", "-c", script])
    before, first, last, after = ([*map(int, line.split())] for line in result.stdout.splitlines())
    rows = {(vm, int(vmm), event): float(value) for vm, vmm, value, _, event, *_ in (
        line.split(",") for line in result.stderr.splitlines()) if value != "<not counted>"}
    own = {event: value for (vm, vmm, event), value in rows.items() if (vm, vmm) == ("stock", pid)}
    assert 0 < last[0] - first[0] <= own["kvm.exits"] <= after[0] - before[0]
    assert 0 < last[1] - first[1] - 5 <= own["guest_time"] / 10 <= after[1] - before[1]
    assert own["guest_time"] + own["host_time"] == pytest.approx(own["task-clock"], rel=0.25)
    assert rows["newer", idle.vmm.pid, "guest_time"] < own["guest_time"]


@pytest.mark.parametrize("setup", [
    ":", "mount -t tmpfs empty /sys/kernel/debug; mkdir /sys/kernel/debug/kvm"],
    ids=["own mount of debugfs", "descriptors"])
def test_exits_are_exact_and_only_counted_while_enabled(host, vmm, setup):
    result = host.run(["unshare", "-m", "bash", "-c", COUNTED_VMM + f"""{setup}; start {vmm} exact
        kvmprof stat --vm exact -D -1 {CONTROLLED} -e kvm:kvm_pio --kvm-counters all &
        tell ping; round; tell enable; round; round; tell disable; round; tell stop
        wait $!; kill $VMM_PID; ! grep debugfs /proc/mounts"""])
    values = values_of(counts_of(result.stdout, "exact"))
    assert values["kvm.io_exits"] == values["kvm:kvm_pio"] == 1000
    assert values["kvm.halt_exits"] == 2
    # Only debugfs has the counters of the VM as a whole, since this VMM holds only its vCPU's.
    assert ("kvm.pages_4k" in values) == (setup == ":")
    assert not any(name.endswith("_hist") for name in values)


def test_vms_that_start_and_end(host, vmm, guests):
    result = host.run(COUNTED_VMM + f"""
        kvmprof stat --vm all -I 200 --summary {CONTROLLED} -e cs --kvm-counters io_exits \\
            > /tmp/counts 2> /tmp/notes & stat=$!
        await() {{ until grep -q "$1" $2; do kill -0 $stat || exit 1; sleep 0.1; done; }}
        tell ping; start {vmm} late; await late /tmp/counts
        round; tell enable; kill $VMM_PID; await 'VM late has ended' /tmp/notes
        tell stop; wait $stat; cat /tmp/counts""")
    rows = [row for row in counts_of(result.stdout, "late") if row["event"] == "kvm.io_exits"]
    *intervals, total = rows
    assert "interval" not in total and float(total["counter-value"]) == 500
    assert sum(float(row["counter-value"]) for row in intervals) == 500
    assert total["event-runtime"] < counts_of(result.stdout, "stock")[-1]["event-runtime"]
