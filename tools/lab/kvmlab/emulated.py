"""A guest in plain QEMU, to take memory dumps of. Not all kernels boot under the lab's KVM."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .channel import ANSWER_SECONDS, Channel, LabFault, Result, check_console
from .guest import BOOT_SECONDS, START_WORKLOAD, TRUTH
from .host import EMULATOR, KERNEL_ARGUMENTS
from .initramfs import write_initramfs
from .kernels import Kernel


class EmulatedGuest:
    def __init__(self, folder: Path, emulator: subprocess.Popen[bytes]):
        self.folder = folder
        self._emulator = emulator
        self._agent = Channel(folder / "agent", "the emulated guest", self._check)
        self._monitor = Channel(folder / "monitor", "the emulator", self._check)
        self.kallsyms, self.modules, self.notes = (folder / file for file in TRUTH)

    def run(self, command: str, status: int | None = 0, timeout: float = ANSWER_SECONDS) -> Result:
        return self._agent.shell(command, timeout).expect(status)

    def qmp(self, command: str, **arguments: Any) -> Any:
        return self._monitor.qmp(command, arguments)

    def start_workload(self) -> None:
        self.run(START_WORKLOAD)

    def dump(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self.qmp("dump-guest-memory", paging=False, protocol=f"file:{path}")

    def _check(self) -> None:
        check_console(self.folder / "console.log", "the emulated guest")
        if self._emulator.poll() is not None:
            raise LabFault(f"the emulator exited with {self._emulator.returncode}")


@contextmanager
def emulate(folder: Path, kernel: Kernel, files: Mapping[str, Path], *, cpu: str = "max",
            memory: str = "128M", modules: Sequence[str] = ()) -> Iterator[EmulatedGuest]:
    """Boots the guest, and saves its own kallsyms, modules and notes in `folder`."""
    write_initramfs(folder / "initramfs", kernel, ["virtio_pci", *modules], "", files)
    for port in ("agent", "monitor"):
        Channel.create(folder / port)
    command = f"""{EMULATOR} -accel tcg -cpu {cpu} -m {memory} -nodefaults -display none -no-reboot
        -chardev pipe,id=agent,path=agent -chardev pipe,id=monitor,path=monitor
        -device virtio-serial-pci,max_ports=2 -device virtserialport,chardev=agent,nr=1
        -mon monitor,mode=control -serial file:console.log -initrd initramfs""".split()
    command += ["-kernel", str(kernel.image), "-append", KERNEL_ARGUMENTS]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL) as emulator:
        try:
            guest = EmulatedGuest(folder, emulator)
            for name, path in TRUTH.items():
                result = guest.run(f"dd bs=256k < {path}", timeout=BOOT_SECONDS)
                (folder / name).write_bytes(result.raw_stdout)
            yield guest
        finally:
            emulator.kill()
