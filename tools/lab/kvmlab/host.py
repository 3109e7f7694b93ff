"""The KVM host: a stock kernel on an emulated AMD machine with SVM and nested paging."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .channel import Channel, LabFault, Result, check_console
from .initramfs import write_initramfs
from .kernels import fetch_kernel

Command = str | Sequence[object]

PORTS = 30
EMULATOR = "qemu-system-x86_64"
# Leaves out self-tests and probes for absent hardware, which under emulation are half of a boot.
FAST_BOOT = ("cryptomgr.notests no_timer_check tsc=reliable pci=noearly,lastbus=0 "
             "initcall_blacklist=i8042_init,slab_sysfs_init,crypto_kdf108_init,blake2s_mod_init")
KERNEL_ARGUMENTS = f"console=ttyS0 quiet oops=panic {FAST_BOOT}"
# The host's address in QEMU's user-mode network, and the one port that leads there from outside.
ADDRESS, FORWARDED_PORT = "10.0.2.15", 9477

SETUP = """
mount -t tracefs tracefs /sys/kernel/tracing
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir -p /dev/shm /opt/bin {shared}
ln -s /proc/self/fd /dev/fd
ip link set lo up
for name in bin sbin lib lib64; do ln -s usr/$name /$name; done
options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $options,ro,cache=loose usr /usr
mount -t 9p -o $options,ro,cache=loose etc /etc
mount -t 9p -o $options,cache=mmap shared {shared}
# A guest may have more RAM than its host, as long as it leaves it alone.
echo 1 > /proc/sys/vm/overcommit_memory
export PATH=/opt/bin:$PATH LC_ALL=C DEBUGINFOD_URLS=
"""


def shell_text(command: Command) -> str:
    return command if isinstance(command, str) else shlex.join(map(str, command))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Host:
    """A running lab. All its state is in `folder`, so any process can attach to it."""

    def __init__(self, folder: Path):
        self.folder = folder.resolve()
        # Has the same path on the host, and is where commands start.
        self.shared = self.folder / "shared"
        self._agent = Channel(self.port(1), "the host", self.check)

    @staticmethod
    def missing_tools() -> list[str]:
        tools = (EMULATOR, "/bin/busybox", "/sbin/modprobe", "apt-get", "cpio", "xz", "zstd")
        return [tool for tool in tools if not shutil.which(tool)]

    @classmethod
    def start(cls, folder: Path, kvmprof: Path, kernel: str = "stock",
              seconds: int = 1800, append: str = "", cpus: int = 1) -> "Host":
        """Boots a host that is switched off after `seconds`.

        `folder` must be empty or missing. `append` adds to the kernel's arguments. Several `cpus`
        suit only guests without an OS: the emulator then delivers some injected interrupts twice.
        """
        host = cls(folder)
        host.folder.mkdir(parents=True, exist_ok=True)
        if any(host.folder.iterdir()):
            raise FileExistsError(f"{folder} is not empty; a lab needs a folder of its own")
        for name in ("ports", "shared/jobs"):
            (host.folder / name).mkdir(parents=True)
        (host.folder / "kvmprof").symlink_to(kvmprof.absolute())
        host._launch(kernel, seconds, append, cpus)
        try:
            host._agent.shell("test -c /dev/kvm", timeout=180).expect(0)
        except BaseException:
            host.stop()
            raise
        return host

    def stop(self) -> None:
        if pid := self._emulator_pid():
            os.killpg(pid, signal.SIGKILL)

    def check(self) -> None:
        check_console(self.folder / "console.log", "the host")
        if not self._emulator_pid():
            raise LabFault(f"no lab runs in {self.folder}; see emulator.log there")

    def port(self, number: int) -> Path:
        return self.folder / f"ports/{number}"

    def claim_port(self) -> int:
        """A port that nobody has used. On the host it is /dev/vport0pNUMBER."""
        for number in range(2, PORTS + 1):
            try:
                self.port(number).touch(exist_ok=False)
                return number
            except FileExistsError:
                continue
        raise RuntimeError("the lab has no serial port left for another guest; start a new lab")

    def connect(self) -> str:
        """Brings the host's network up. Returns the HOST:PORT outside that leads to its port 9477.

        The host itself can reach nothing.
        """
        self.control(f"ifconfig eth0 {ADDRESS} netmask 255.255.255.0 up").expect(0)
        return (self.folder / "forwarded").read_text()

    def run(self, command: Command, status: int | None = 0, timeout: float = 180) -> Result:
        """Runs bash code or a list of words as root; checks the exit status unless it is None."""
        return self.spawn(command).wait(status, timeout)

    def spawn(self, command: Command) -> "Job":
        """Starts a command in a session of its own. A list of words runs under the job's pid."""
        self._install_kvmprof()
        folder = Path(tempfile.mkdtemp(dir=self.shared / "jobs", prefix=""))
        prefix = "" if isinstance(command, str) else "exec "
        (folder / "script").write_text(prefix + shell_text(command))
        # A shell makes what it starts in the background ignore SIGINT; env undoes that.
        self.control(f"""cd {shlex.quote(str(self.shared))}; job=jobs/{folder.name}
            (setsid /usr/bin/env --default-signal bash $job/script > $job/out 2> $job/err &
             echo $! > $job/pid; wait $!; echo $? > $job/status) &
            until [ -s $job/pid ]; do sleep 0.01; done""").expect(0)
        return Job(self, folder)

    def control(self, command: str) -> Result:
        """Runs something brief in the agent's own busybox shell."""
        return self._agent.shell(command)

    def uptime(self) -> float:
        """The host never sleeps, so this is CLOCK_MONOTONIC, the clock of the samples."""
        return float(self.control("cat /proc/uptime").stdout.split()[0])

    def _install_kvmprof(self) -> None:
        """Keeps the newest build on the host's PATH, and in its RAM, from where it runs fastest."""
        built, copy = self.folder / "kvmprof", self.shared / "jobs/kvmprof"
        if not built.exists() or copy.exists() and copy.stat().st_mtime == built.stat().st_mtime:
            return
        shutil.copy2(built, copy)
        self.control(f"rm -f /opt/bin/kvmprof; cp {shlex.quote(str(copy))} /opt/bin").expect(0)

    def _launch(self, kernel_name: str, seconds: int, append: str, cpus: int) -> None:
        kernel = fetch_kernel(kernel_name)
        write_initramfs(self.folder / "initramfs", kernel,
                        ["virtio_pci", "9pnet_virtio", "9p", "kvm_amd", "vhost_net", "virtio_net",
                         "tcp_diag"],
                        SETUP.format(shared=shlex.quote(str(self.shared))), {})
        # With a thread for each CPU, one can go on running code that the kernel patched on another.
        accel = "tcg,thread=single" if cpus > 1 else "tcg"
        command = f"""timeout {seconds} {EMULATOR} -accel {accel} -cpu max -smp {cpus} -m 4096
            -nodefaults -display none -no-reboot -serial file:console.log -initrd initramfs
            -device virtio-serial-pci""".split()
        command += ["-kernel", str(kernel.image),
                    "-append", f"{KERNEL_ARGUMENTS} mitigations=off {append}"]
        for number in range(1, PORTS + 1):
            Channel.create(self.port(number))
            command += ["-chardev", f"pipe,id=port{number},path=ports/{number}",
                        "-device", f"virtserialport,chardev=port{number},nr={number}"]
        for tag, path in ("usr", "/usr,readonly=on"), ("etc", "/etc,readonly=on"), ("shared",) * 2:
            command += ["-virtfs",
                        f"local,mount_tag={tag},security_model=none,multidevs=remap,path={path}"]
        outside = f"127.0.0.1:{free_port()}"
        (self.folder / "forwarded").write_text(outside)
        forward = f"hostfwd=tcp:{outside}-{ADDRESS}:{FORWARDED_PORT}"
        command += ["-netdev", f"user,id=net,restrict=on,ipv6=off,{forward}",
                    "-device", "virtio-net-pci,netdev=net,romfile="]
        with open(self.folder / "emulator.log", "w") as log:
            process = subprocess.Popen(command, cwd=self.folder, stdin=subprocess.DEVNULL,
                                       stdout=log, stderr=log, start_new_session=True)
        (self.folder / "pid").write_text(str(process.pid))

    def _emulator_pid(self) -> int | None:
        """The pid of the emulator's `timeout`, told from a later owner of that pid by its cwd."""
        try:
            pid = int((self.folder / "pid").read_text())
            ours = (Path(f"/proc/{pid}/cwd").readlink() == self.folder
                    and EMULATOR.encode() in Path(f"/proc/{pid}/cmdline").read_bytes())
        except OSError:
            return None
        return pid if ours else None


@dataclass(frozen=True)
class Job:
    """A process on the host. It is watched through the shared folder, at no cost to the host."""

    host: Host
    folder: Path

    @property
    def pid(self) -> int:
        return int((self.folder / "pid").read_text())

    def send_signal(self, number: signal.Signals, group: bool = False) -> None:
        self.host.control(f"kill -{number.value} {-self.pid if group else self.pid}")

    def poll(self) -> Result | None:
        status = self.folder / "status"
        if not status.exists() or not status.stat().st_size:
            return None
        return Result((self.folder / "script").read_text(), int(status.read_text()),
                      (self.folder / "out").read_bytes(),
                      (self.folder / "err").read_text(errors="replace"))

    def wait(self, status: int | None = 0, timeout: float = 180) -> Result:
        deadline = time.monotonic() + timeout
        while not (result := self.poll()):
            self.host.check()
            if time.monotonic() > deadline:
                # If the host answers this, it is the command that hangs, and no fault of the lab.
                self.send_signal(signal.SIGKILL, group=True)
                raise TimeoutError(f"{self.folder}/script did not end within {timeout:.0f} s")
            time.sleep(0.02)
        return result.expect(status)
