"""A Linux guest that needs no agent: it runs the workload, and leaves its kallsyms in its RAM."""

import shutil

from kvmlab import build_program
from kvmlab.host import KERNEL_ARGUMENTS
from kvmlab.initramfs import write_initramfs

MIB = 1 << 20
# The guest keeps out of this range otherwise, so zeros follow the text.
KALLSYMS_START, KALLSYMS_SIZE = 128 * MIB, 16 * MIB
ARGUMENTS = (f"{KERNEL_ARGUMENTS} earlycon=uart8250,io,0x3f8 keep_bootcon "
             f"memmap={KALLSYMS_SIZE}${KALLSYMS_START}")
READY = "the workload starts"
_SETUP = f"""dd if=/proc/kallsyms of=/dev/mem obs={MIB} seek={KALLSYMS_START // MIB}
echo '<0>{READY}' > /dev/kmsg
exec /guest_workload /run/rounds
"""


def write_guest(folder, kernel):
    """Leaves vmlinuz, initramfs and guest_workload in `folder`."""
    folder.mkdir(exist_ok=True)
    shutil.copy(kernel.image, folder / "vmlinuz")
    write_initramfs(folder / "initramfs", kernel, [], _SETUP,
                    {"guest_workload": build_program("guest_workload", folder)})


def print_kallsyms(pid):
    """Shell code that takes the guest's copy out of the memfd of tests/programs/linux_vmm.c."""
    return f"""for fd in /proc/{pid}/fd/*; do
        case $(readlink $fd) in /memfd:*)
            dd if=$fd bs={MIB} skip={KALLSYMS_START // MIB} count={KALLSYMS_SIZE // MIB}
        esac; done"""


def save_kallsyms(memory, path):
    path.write_bytes(memory.rstrip(b"\0"))
    return path
