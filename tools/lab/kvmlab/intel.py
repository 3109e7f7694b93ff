"""A KVM host with Intel's VMX and EPT, which Bochs emulates and QEMU does not.

It has no way to share a folder or to take commands, so it runs one script and switches off.
"""

import os
import pty
import re
import shutil
import subprocess
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .channel import LabFault, check_console
from .initramfs import write_initramfs
from .kernels import Kernel

# The cloud kernel is packed with LZ4. Unpacking any other takes Bochs minutes.
KERNEL = "bookworm/linux-image-cloud-amd64"
INSTRUCTIONS_PER_SECOND = 200_000_000
BOOT_LOADER = [Path("/usr/lib/ISOLINUX/isolinux.bin"),
               Path("/usr/lib/syslinux/modules/bios/ldlinux.c32")]
KERNEL_ARGUMENTS = ("console=ttyS0,115200 quiet oops=panic mitigations=off cryptomgr.notests "
                    "no_timer_check")
# Bochs wants whole cylinders: 16 heads of 63 sectors.
DISK_SIZE = 200 * 16 * 63 * 512

SETUP = """
mount -t tracefs tracefs /sys/kernel/tracing
mkdir /out; cd /out
LC_ALL=C DEBUGINFOD_URLS= sh -ex /script > log 2>&1
echo $? > status
until [ -b /dev/sda ]; do sleep 0.1; done
tar -cf /dev/sda . && sync
poweroff -f
"""
# Its clock counts instructions, so the machine's load changes nothing inside.
CONFIGURATION = f"""
cpu: model=corei7_haswell_4770, ips={INSTRUCTIONS_PER_SECOND}, reset_on_triple_fault=0
memory: guest=1024, host=1024
ata0-master: type=cdrom, path=boot.iso, status=inserted
ata0-slave: type=disk, path=out.tar, mode=flat
boot: cdrom
com1: enabled=1, mode=file, dev=console.log
display_library: term
speaker: enabled=0
sound: driver=dummy
log: emulator.log
"""


def missing_intel_tools() -> list[str]:
    return ([tool for tool in ("bochs", "xorriso") if not shutil.which(tool)]
            + [str(path) for path in BOOT_LOADER if not path.exists()])


def run_on_intel(folder: Path, kernel: Kernel, script: str, files: Mapping[str, Path],
                 seconds: int) -> Path:
    """Runs busybox shell code as root, and returns a folder with what it left in its own.

    `files` maps paths on the host to files outside; programs bring their libraries along.
    """
    (folder / "script").write_text(script)
    _write_boot_disc(folder, kernel, {**files, "script": folder / "script"})
    with open(folder / "out.tar", "wb") as disk:
        disk.truncate(DISK_SIZE)
    _run_bochs(folder, seconds)
    check_console(folder / "console.log", "the Intel host")
    out = folder / "out"
    with tarfile.open(folder / "out.tar") as archive:
        archive.extractall(out)
    if not (out / "status").exists():
        raise LabFault(f"the Intel host left nothing; see console.log and emulator.log in {folder}")
    if (out / "status").read_text() != "0\n":
        raise AssertionError(f"the script failed:\n{(out / 'log').read_text(errors='replace')}")
    return out


def _libraries_of(program: Path) -> list[str]:
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    return re.findall(r"\s(/\S+) \(0x", listing)


def _write_boot_disc(folder: Path, kernel: Kernel, files: Mapping[str, Path]) -> None:
    disc = folder / "disc"
    disc.mkdir()
    libraries = {name: Path(name) for file in files.values() for name in _libraries_of(file)}
    write_initramfs(disc / "initrd", kernel, ["kvm_intel", "ata_piix", "sd_mod"], SETUP,
                    {**files, **libraries})
    shutil.copy(kernel.image, disc / "vmlinuz")
    for path in BOOT_LOADER:
        shutil.copy(path, disc)
    (disc / "isolinux.cfg").write_text(f"default /vmlinuz initrd=/initrd {KERNEL_ARGUMENTS}\n")
    subprocess.run("""xorriso -as mkisofs -quiet -o boot.iso -b isolinux.bin -no-emul-boot
        -boot-load-size 4 -boot-info-table disc""".split(), cwd=folder, check=True,
                   capture_output=True)


def _run_bochs(folder: Path, seconds: int) -> None:
    """Debian's build starts in its debugger, and its text display needs a terminal."""
    (folder / "bochsrc").write_text(CONFIGURATION)
    (folder / "commands").write_text("continue\nquit\n")
    screen, terminal = pty.openpty()
    with subprocess.Popen(f"timeout -s KILL {seconds} bochs -q -f bochsrc -rc commands".split(),
                          cwd=folder, stdin=terminal, stdout=terminal, stderr=terminal,
                          env={**os.environ, "TERM": "vt100"}):
        os.close(terminal)
        # Reading fails once the emulator has closed the other end.
        with open(screen, "rb", buffering=0) as output, suppress(OSError):
            while output.read(1 << 16):
                continue
