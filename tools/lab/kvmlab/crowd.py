"""Many VMs on one host, and what a recorder of them takes from it."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .host import Host
from .programs import build_program


@contextmanager
def resting_vms(host: Host, count: int) -> Iterator[list[int]]:
    """The pids of halted guests without an OS; see tests/programs/resting_vmm.c."""
    program = build_program("resting_vmm", host.shared)
    job = host.spawn(f"""for _ in $(seq {count}); do {program} & pids+=($!); done
        for pid in ${{pids[@]}}; do
          until [[ $(< /proc/$pid/wchan) = kvm* ]]; do sleep 0.1; done
        done
        echo ${{pids[@]}}; wait""")
    try:
        host.run(f"until [ -s {job.folder}/out ]; do sleep 0.1; done", timeout=600)
        yield [int(pid) for pid in (job.folder / "out").read_text().split()]
    finally:
        job.send_signal(signal.SIGKILL, group=True)
        job.wait(status=None)


@dataclass(frozen=True)
class Footprint:
    """Of some processes together, by the host's /proc."""

    uptime: float
    cpu_seconds: float
    wakeups: int
    pss_mib: float
    descriptors: int

    @classmethod
    def of(cls, host: Host, pids: list[int]) -> "Footprint":
        def each(path: str) -> str:
            return " ".join(f"{pid}/{path}" for pid in pids)

        text = host.run(f"""cd /proc; cat uptime {each('task/*/schedstat')}
            cat {each('smaps_rollup')}
            echo {each('fd/*')}""").stdout
        threads = re.findall(r"(?m)^(\d+) \d+ (\d+)$", text)
        return cls(uptime=float(text.split()[0]),
                   cpu_seconds=sum(int(ran) for ran, _ in threads) / 1e9,
                   wakeups=sum(int(slices) for _, slices in threads),
                   pss_mib=sum(map(int, re.findall(r"(?m)^Pss: +(\d+)", text))) / 1024,
                   descriptors=text.count("/fd/"))


def probes_of(host: Host, recorder: int) -> list[int]:
    """In the order in which they were started."""
    return sorted(map(int, host.control(f"""for pid in $(cat /proc/{recorder}/task/*/children); do
        read name < /proc/$pid/comm; [ $name != vcpu-probe ] || echo $pid; done""").stdout.split()))
