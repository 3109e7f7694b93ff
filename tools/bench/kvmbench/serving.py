"""Runs `serve` in the lab or on this machine, scrapes it, and reads from /proc what it takes."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kvmlab import Host
from kvmlab.host import free_port
from kvmlab.service import READY, Service, serving

from .harness import Command, environment, output_of

# A process may end while it is read. Its CPU time is then in its parent's.
READ_FAMILY = """cd /proc; cat uptime
    for pid in {pid} $(cat {pid}/task/*/children); do
      cat $pid/stat $pid/smaps_rollup; echo $pid/fd/*
    done 2> /dev/null; true"""


@dataclass(frozen=True)
class Consumption:
    """Of serve, its HTTP process and its probes together."""

    uptime: float
    cpu_seconds: float
    own_rss_mib: float
    rss_mib: float
    pss_mib: float
    processes: int
    descriptors: int


@dataclass(frozen=True)
class Server:
    service: Service
    pid: int
    shell: Callable[[str], str]  # on its machine

    def consumption(self) -> Consumption:
        text = self.shell(READ_FAMILY.format(pid=self.pid))
        stats = [fields.split() for fields in re.findall(r"(?m)^\d+ \(.*\) (.*)", text)]
        rss, pss = ([int(size) / 1024 for size in re.findall(rf"(?m)^{name}: +(\d+)", text)]
                    for name in ("Rss", "Pss"))
        ticks = sum(int(count) for fields in stats for count in fields[11:15])
        return Consumption(float(text.split()[0]), ticks / os.sysconf("SC_CLK_TCK"), rss[0],
                           sum(rss), sum(pss), len(stats), text.count("/fd/"))


@contextmanager
def running(command: Command, stderr: int | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    """On this machine. It ends with all that it has started."""
    with subprocess.Popen(command, env=environment(), stdin=subprocess.DEVNULL,
                          stdout=subprocess.DEVNULL, stderr=stderr,
                          start_new_session=True) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)


@contextmanager
def served_here(kvmprof: Path, pid: int, options: Sequence[str]) -> Iterator[Server]:
    """Records only that process and its children."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "notes").open("wb") as notes:
        service = Service(f"127.0.0.1:{free_port()}", Path(folder))
        with running([kvmprof, "serve", *service.options(service.authority), "-p", str(pid),
                      *options], notes.fileno()) as process:
            while READY not in (said := Path(notes.name).read_text()):
                if process.poll() is not None:
                    sys.exit(f"serve did not start:\n{said}")
                time.sleep(0.1)
            yield Server(service, process.pid, lambda code: output_of(["sh", "-c", code]))


@contextmanager
def served_in_lab(host: Host, options: Sequence[str]) -> Iterator[Server]:
    with serving(host, options) as (service, job):
        yield Server(service, job.pid, lambda code: host.control(code).stdout)


@contextmanager
def fresh_lab(kvmprof: Path) -> Iterator[Host]:
    with tempfile.TemporaryDirectory(prefix="kvmprof-bench-") as folder:
        host = Host.start(Path(folder), kvmprof, seconds=7200)
        try:
            yield host
        finally:
            host.stop()
