"""Stages in the lab what makes a guest slow without filling its own CPU. The host has one CPU."""

import signal
from contextlib import contextmanager

RIVAL = "cpu-rival"


@contextmanager
def busy_neighbour(guest, neighbour):
    with guest.working(), neighbour.working():
        yield


@contextmanager
def busy_host_process(host):
    """Yields the job, whose comm is RIVAL."""
    job = host.spawn(["sh", "-c", f"printf {RIVAL} > /proc/$$/comm; while :; do :; done"])
    try:
        host.run(f"until grep -qx {RIVAL} /proc/{job.pid}/comm; do sleep 0.1; done")
        yield job
    finally:
        job.send_signal(signal.SIGKILL)
        job.wait(status=None)


@contextmanager
def cpu_quota(guest, percent):
    """Limits a cgroup above the VMM's own, and yields its folder."""
    root = "/sys/fs/cgroup"
    folder = f"{root}/limited"
    guest.host.run(f"""set -e; echo +cpu > {root}/cgroup.subtree_control; mkdir -p {folder}/vm
        echo {1000 * percent} 100000 > {folder}/cpu.max
        echo {guest.pid} > {folder}/vm/cgroup.procs""")
    try:
        yield folder
    finally:
        guest.host.run(f"""echo {guest.pid} > {root}/cgroup.procs; rmdir {folder}/vm {folder}
            echo -cpu > {root}/cgroup.subtree_control""")


@contextmanager
def serial_hammer(guest):
    """`dd` writes to the guest's console without a pause.

    Only for a guest with one vCPU: with two, one feeds the other's interrupt handler for ever.
    """
    guest.run("dd if=/dev/zero of=/dev/ttyS0 bs=64 2> /dev/null & echo $! > /run/hammer")
    try:
        yield
    finally:
        guest.run("kill $(cat /run/hammer); rm /run/hammer")
