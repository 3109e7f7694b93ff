"""Runs `kvmprof serve` on a free port, and asks it as a client would."""

import json
import os
import signal
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from email.message import Message
from typing import NamedTuple

from support.tool import TIMEOUT_SECONDS

_READY = "kvmprof: serving on "
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Reply(NamedTuple):
    status: int
    headers: Message
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)


class Served:
    """`with Served(kvmprof, "-p", pid) as served: served.get("/targets").json()`

    Always name what to record: by default it is the whole machine. Other keywords go to
    Tool.popen. Leaving the block stops the server, and checks that it ends well.
    """

    def __init__(self, kvmprof, *options, listen="127.0.0.1:0", **popen):
        self.process = kvmprof.popen("serve", "--listen", listen, *options, **popen)
        self.pid = self.process.pid
        self._lines = []
        self._has_ended = False
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._read_notes, daemon=True)
        self._reader.start()
        self.url = self.wait_for_note(_READY).removeprefix(_READY).strip()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.stop(status=None if failure else 0)

    @property
    def notes(self):
        """Its stderr so far."""
        return "".join(self._lines)

    def wait_for_note(self, part):
        def find():
            return next((line for line in self._lines if part in line), None)
        with self._changed:
            self._changed.wait_for(lambda: find() or self._has_ended, TIMEOUT_SECONDS)
        assert find(), f"serve did not say '{part}':\n{self.notes}"
        return find()

    def get(self, path, status=200, headers=None):
        """Checks the status, unless that is None."""
        request = urllib.request.Request(self.url + path, headers=headers or {})
        try:
            response = _DIRECT.open(request, timeout=TIMEOUT_SECONDS)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            reply = Reply(response.status, response.headers, response.read())
        assert status in (None, reply.status), f"{path}: {reply.status} {reply.body[:300]}"
        return reply

    def stop(self, number=signal.SIGTERM, status=0):
        if self.process.poll() is None:
            os.kill(self.pid, number)
        self.process.wait(TIMEOUT_SECONDS)
        self._reader.join(TIMEOUT_SECONDS)
        assert status in (None, self.process.returncode), self.notes

    def _read_notes(self):
        for line in self.process.stderr:
            with self._changed:
                self._lines.append(line)
                self._changed.notify_all()
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()


@contextmanager
def spinning(spinner, busy=True, user=None):
    """A process to record. If not `busy`, it starts to spin when its stdin is closed."""
    with subprocess.Popen([spinner, str(1000 * TIMEOUT_SECONDS)], text=True, user=user,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            if busy:
                process.stdin.close()
            yield process
        finally:
            process.kill()
