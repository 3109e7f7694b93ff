"""Linux guests under the host's KVM. They share no folder, so that they can be migrated."""

import json
import shutil
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .channel import ANSWER_SECONDS, Channel, Result, check_console
from .host import EMULATOR, KERNEL_ARGUMENTS, Command, Host, Job, shell_text
from .initramfs import write_initramfs
from .kernels import fetch_kernel
from .programs import build_program

BOOT_SECONDS = 300
TRUTH = {"kallsyms": "/proc/kallsyms", "modules": "/proc/modules", "notes": "/sys/kernel/notes"}
START_WORKLOAD = "/guest_workload /run/rounds & until [ -s /run/rounds ]; do sleep 0.01; done"


class Guest:
    """A guest that was started earlier, by any process."""

    def __init__(self, host: Host, name: str):
        self.host = host
        self.name = name
        self.folder = host.shared / "guests" / name
        state = json.loads((self.folder / "state.json").read_text())
        self.kernel = fetch_kernel(state["kernel"])
        self.vmm = Job(host, Path(state["job"]))
        self._agent = Channel(host.port(state["agent"]), f"guest {name}", self.check)
        self._monitor = Channel(host.port(state["monitor"]), f"the VMM of {name}", self.check)
        # What the guest says of itself; see save_truth().
        self.kallsyms, self.modules, self.notes = (self.folder / file for file in TRUTH)

    @classmethod
    def start(cls, host: Host, name: str, *, kernel: str = "stock", vcpus: int = 1,
              memory: str = "256M", machine: str = "pc", append: str = "",
              qemu: Sequence[str] = (), modules: Sequence[str] = (), wrapper: Sequence[str] = (),
              files: Mapping[str, Path] | None = None) -> "Guest":
        """Returns while the guest boots, so that several can; go on with wait_until_ready().

        `append` and `qemu` add to the kernel's and QEMU's arguments, `modules` are loaded at boot,
        `wrapper` execs QEMU, and `files` maps paths in the guest to files outside.
        """
        folder = host.shared / "guests" / name
        folder.mkdir(parents=True)
        linux = fetch_kernel(kernel)
        shutil.copy(linux.image, folder / "vmlinuz")
        bus, driver = ("device", "mmio") if machine.startswith("microvm") else ("pci", "pci")
        files = {"guest_workload": build_program("guest_workload", folder), **(files or {})}
        write_initramfs(folder / "initramfs", linux, [f"virtio_{driver}", *modules], "", files)

        agent, monitor = host.claim_port(), host.claim_port()
        command = f"""{EMULATOR} -accel kvm -cpu host -nodefaults -display none
            -chardev pipe,id=agent,path=/dev/vport0p{agent}
            -device virtio-serial-{bus},max_ports=2 -device virtserialport,chardev=agent,nr=1
            -chardev pipe,id=monitor,path=/dev/vport0p{monitor} -mon monitor,mode=control""".split()
        command += ["-name", name, "-machine", machine, "-smp", str(vcpus), "-m", memory,
                    "-serial", f"file:{folder}/console.log", "-kernel", f"{folder}/vmlinuz",
                    "-initrd", f"{folder}/initramfs", "-append", f"{KERNEL_ARGUMENTS} {append}"]
        state = {"kernel": kernel, "agent": agent, "monitor": monitor,
                 "job": str(host.spawn([*wrapper, *command, *qemu]).folder)}
        (folder / "state.json").write_text(json.dumps(state))
        return cls(host, name)

    @property
    def pid(self) -> int:
        return self.vmm.pid

    def check(self) -> None:
        self.host.check()
        check_console(self.folder / "console.log", f"guest {self.name}")
        if result := self.vmm.poll():
            raise AssertionError(
                f"the VMM of {self.name} exited with {result.returncode}:\n{result.stderr}")

    def wait_until_ready(self) -> None:
        self.run("true", timeout=BOOT_SECONDS)
        self.save_truth()

    def save_truth(self) -> None:
        """Copies the guest's kallsyms, modules and notes out. Call it again after an insmod."""
        for name, path in TRUTH.items():
            result = self.run(f"dd bs=256k < {path}", timeout=BOOT_SECONDS)
            (self.folder / name).write_bytes(result.raw_stdout)

    def run(self, command: Command, status: int | None = 0,
            timeout: float = ANSWER_SECONDS) -> Result:
        """Runs busybox shell code as root; end it with & to leave it running."""
        return self._agent.shell(shell_text(command), timeout).expect(status)

    def qmp(self, command: str, **arguments: Any) -> Any:
        return self._monitor.qmp(command, arguments)

    def reboot(self) -> None:
        """The kernel comes back at another address."""
        self.qmp("system_reset")
        # QEMU resets after it has answered, but before it reads the next command.
        self.qmp("query-status")
        self.wait_until_ready()

    @contextmanager
    def working(self) -> Iterator[None]:
        """Runs the workload meanwhile. The host has one CPU, so guests are idle otherwise."""
        self.start_workload()
        try:
            yield
        finally:
            self.run("killall guest_workload; rm /run/rounds")

    def start_workload(self) -> None:
        """Starts tests/programs/guest_workload.c."""
        self.run(START_WORKLOAD)

    def rounds(self) -> int:
        """How much the workload has done so far."""
        return int.from_bytes(self.run("cat /run/rounds").raw_stdout, "little")

    def stop(self) -> None:
        """Ends the VMM and frees the guest's name."""
        self.vmm.send_signal(signal.SIGKILL)
        self.vmm.wait(status=None)
        shutil.rmtree(self.folder)
