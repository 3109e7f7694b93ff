"""The guest that tools/lab/tenant-disk builds: Debian with nginx, PostgreSQL and Python at work."""

import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from .debian import CACHE
from .host import Host
from .programs import PROJECT

DISK = CACHE / "tenant"
NAME = "web1"


def has_disk() -> bool:
    return (DISK / "disk.qcow2").exists()


@contextmanager
def running_tenant(host: Host) -> Iterator[None]:
    """Once all its loads run. The first time, it needs root and mmdebstrap to build the disk."""
    if not has_disk():
        subprocess.run([PROJECT / "tools/lab/tenant-disk", DISK], check=True)
    for name in "disk.qcow2", "root/vmlinuz", "root/initrd.img":
        shutil.copy(DISK / name, host.shared)
    vmm = host.spawn(f"""exec qemu-system-x86_64 -accel kvm -cpu host -nodefaults -display none \
        -name {NAME} -m 768 -kernel vmlinuz -initrd initrd.img -serial file:tenant.log \
        -drive file=disk.qcow2,if=virtio,cache=unsafe \
        -append 'root=/dev/vda rw console=ttyS0 noxsave'""")
    try:
        host.run("until grep -qs 'tenant: ready' tenant.log; do sleep 5; done; sleep 20",
                 timeout=900)
        yield
    finally:
        vmm.send_signal(signal.SIGKILL)
