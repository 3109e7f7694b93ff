"""Talks to the agent in init.sh, and to QMP, through the emulated host's virtio serial ports.

Outside, each port is a pair of FIFOs. Nothing is kept between requests, and every answer carries
its request's token, so separate processes can take turns and an abandoned request does no harm.
"""

import fcntl
import json
import os
import re
import secrets
import select
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The time that a healthy but busy machine may take to answer a trivial request.
ANSWER_SECONDS = 60.0


class LabFault(Exception):
    """A kernel oopsed or nothing answers: what the emulator causes now and then by itself."""


@dataclass(frozen=True)
class Result:
    command: str
    returncode: int
    raw_stdout: bytes
    stderr: str

    @property
    def stdout(self) -> str:
        return self.raw_stdout.decode(errors="replace")

    def expect(self, status: int | None) -> "Result":
        if status not in (None, self.returncode):
            raise AssertionError(
                f"'{self.command}' exited with {self.returncode}, not {status}:\n{self.stderr}")
        return self


@dataclass(frozen=True)
class Channel:
    path: Path
    peer: str
    # Called while waiting; raises when no answer can come any more.
    check_peer: Callable[[], None]

    @staticmethod
    def create(path: Path) -> None:
        os.mkfifo(path.with_suffix(".in"), 0o600)
        os.mkfifo(path.with_suffix(".out"), 0o600)

    def shell(self, command: str, timeout: float = ANSWER_SECONDS) -> Result:
        token = secrets.token_hex(8)
        escaped = command.replace("\\", r"\\").replace("'", r"\'").replace("\n", r"\n")
        answer = self._exchange(f"{token} $'{escaped}'\n", rf"{token}=\d+\n", timeout)
        _, out, err, status = re.split(f"{token}[:=]".encode(), answer)
        return Result(command, int(status), out, err.decode(errors="replace"))

    def qmp(self, command: str, arguments: dict[str, Any]) -> Any:
        token = secrets.token_hex(8)
        # Negotiating a second time is an error, but one without effect.
        requests = [{"execute": "qmp_capabilities"},
                    {"execute": command, "arguments": arguments, "id": token}]
        answer = self._exchange("".join(map(json.dumps, requests)), rf"{token}.*\n", ANSWER_SECONDS)
        reply = json.loads(next(line for line in answer.splitlines() if token.encode() in line))
        if "error" in reply:
            raise RuntimeError(f"{self.peer}: {command}: {reply['error']['desc']}")
        return reply["return"]

    def _exchange(self, request: str, ending: str, timeout: float) -> bytes:
        # Opened for both directions, a FIFO neither blocks nor ends when the emulator is gone.
        with (open(self.path.with_suffix(".in"), "r+b", buffering=0) as requests,
              open(self.path.with_suffix(".out"), "r+b", buffering=0) as answers):
            fcntl.flock(requests, fcntl.LOCK_EX)
            requests.write(request.encode())
            deadline = time.monotonic() + timeout
            received = bytearray()
            while time.monotonic() < deadline:
                if not select.select([answers], [], [], 0.2)[0]:
                    self.check_peer()
                    continue
                searched = max(0, len(received) - 4096)
                received += answers.read(1 << 16)
                if re.compile(ending.encode()).search(received, searched):
                    return bytes(received)
        raise LabFault(f"{self.peer} did not answer within {timeout:.0f} s")


def check_console(log: Path, machine: str) -> None:
    """The lab's kernels run with oops=panic, so one message covers every crash."""
    text = log.read_text(errors="replace") if log.exists() else ""
    if "Kernel panic" in text:
        raise LabFault(f"the kernel of {machine} crashed; the end of {log}:\n{text[-3000:]}")
