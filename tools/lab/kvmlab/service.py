"""`kvmprof serve` set up as in a fleet: on the network, with a token and TLS."""

import json
import secrets
import signal
import ssl
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPSConnection
from pathlib import Path
from urllib.parse import urlencode

from .host import ADDRESS, FORWARDED_PORT, Host, Job

PATIENCE_SECONDS = 180
READY = "serving on"
HOST_ALONE = "[host]"


@dataclass(frozen=True)
class Fetched:
    headers: Message
    body: bytes


class Service:
    """Makes a token and a certificate under `parent`, and is a client of `authority`."""

    def __init__(self, authority: str, parent: Path):
        self.authority = authority
        folder = Path(tempfile.mkdtemp(dir=parent, prefix="serve-"))
        self.token_file, self.certificate, self.key = (
            folder / name for name in ("token", "cert.pem", "key.pem"))
        self.token = secrets.token_hex(32)
        self.token_file.touch(0o600)
        self.token_file.write_text(self.token + "\n")
        subprocess.run(
            [*"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1
                 -subj /CN=lab -addext subjectAltName=IP:127.0.0.1""".split(),
             "-keyout", self.key, "-out", self.certificate], check=True, capture_output=True)

    def options(self, listen: str = f"{ADDRESS}:{FORWARDED_PORT}") -> list[str]:
        """For serve, by default on the lab's host."""
        return ["--listen", listen, "--token-file", str(self.token_file),
                "--tls-cert", str(self.certificate), "--tls-key", str(self.key)]

    def connect(self) -> HTTPSConnection:
        return HTTPSConnection(self.authority, timeout=PATIENCE_SECONDS,
                               context=ssl.create_default_context(cafile=self.certificate))

    def ask(self, connection: HTTPSConnection, path: str, encoding: str = "identity") -> Fetched:
        connection.request("GET", path, headers={"Authorization": f"Bearer {self.token}",
                                                 "Accept-Encoding": encoding})
        response = connection.getresponse()
        body = response.read()
        if response.status != 200:
            raise RuntimeError(f"{path}: {response.status} {body[:300]!r}")
        return Fetched(response.headers, body)

    def get(self, path: str) -> Fetched:
        with closing(self.connect()) as connection:
            return self.ask(connection, path)

    def target_labels(self) -> list[dict[str, str]]:
        return [group["labels"] for group in json.loads(self.get("/targets").body)]

    def targets(self) -> dict[str, dict[str, str]]:
        """The labels of each, by its VM's name."""
        return {labels["vm"]: labels for labels in self.target_labels()}


def _parameters_of(target_labels: dict[str, str]) -> list[tuple[str, str]]:
    return [(name.removeprefix("__param_"), value) for name, value in target_labels.items()
            if name.startswith("__param_")]


def profile_path(target_labels: dict[str, str], *seconds: int) -> str:
    """What a scraper asks a target for."""
    parameters = [("seconds", str(each)) for each in seconds] + _parameters_of(target_labels)
    return f"/debug/pprof/profile?{urlencode(parameters)}"


def metrics_path(target_labels: dict[str, str]) -> str:
    return f"/metrics?{urlencode(_parameters_of(target_labels))}"


@contextmanager
def serving(host: Host, options: Sequence[str]) -> Iterator[tuple[Service, Job]]:
    """Yields once it listens, and ends it with SIGTERM."""
    service = Service(host.connect(), host.shared)
    job = host.spawn(["kvmprof", "serve", *service.options(), *options])
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while READY not in (said := (job.folder / "err").read_text(errors="replace")):
            host.check()
            if job.poll() or time.monotonic() > deadline:
                raise RuntimeError(f"serve did not start:\n{said}")
            time.sleep(0.1)
        yield service, job
    finally:
        if not job.poll():
            job.send_signal(signal.SIGTERM)
        job.wait(status=None)
