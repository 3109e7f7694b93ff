"""Runs kvmprof or perf as a user would, cut off from that user's settings and caches."""

import functools
import os
import pwd
import re
import shutil
import signal
import subprocess
from itertools import zip_longest
from typing import NamedTuple

import pytest

TIMEOUT_SECONDS = 120
_LATER_LINE = re.compile(r"# +(Tip|e_machine|e_flags|cacheline size|(bpf_prog_|btf )info empty)")
SANITIZER_OPTIONS = {name: value for name, value in os.environ.items()
                     if name.endswith("SAN_OPTIONS")}


def require(condition, why, optional=False):
    """Skips the test unless the condition holds.

    CI must not pass by skipping, so there it fails. What a CI machine may well lack, such as
    hardware counters, is marked with optional=True.
    """
    if condition:
        return
    if os.environ.get("CI") == "true" and not optional:
        pytest.fail(why)
    pytest.skip(why)


class Output(NamedTuple):
    stdout: str
    stderr: str
    returncode: int


class Tool:
    """A program that runs in `folder`, which is also its HOME."""

    def __init__(self, path, folder):
        self.path = path
        self.folder = folder
        self._background = []

    def __call__(self, *args, status=0, input=None, timeout=TIMEOUT_SECONDS, text=True, **options):
        """Runs to the end and checks the exit status, unless `status` is None.

        `input` is text or bytes. With text=False stdout stays bytes; stderr is always text.
        """
        if input is not None:
            options["stdin"] = subprocess.PIPE
        process = self.popen(*args, text=False, **options)
        out, err = process.communicate(input.encode() if isinstance(input, str) else input, timeout)
        output = Output(_decode(out) if text else out, _decode(err), process.returncode)
        assert status in (None, output.returncode), (
            f"{' '.join(process.args)} exited with {output.returncode}, not {status}:\n"
            f"{output.stderr}")
        return output

    def popen(self, *args, env=None, user=None, **options):
        """Starts the program in a process group of its own, which ends with the test.

        With `user` it runs without privileges: as that user when the tests run as root, else as
        whoever runs them. Other options go to subprocess.Popen.
        """
        defaults = dict(
            cwd=self.folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
            stderr=subprocess.PIPE, text=True, start_new_session=True,
            env={"PATH": os.environ["PATH"], "HOME": str(self.folder), "LC_ALL": "C",
                 "DEBUGINFOD_URLS": "", **SANITIZER_OPTIONS, **(env or {})})
        path = self.path
        if user and os.geteuid() == 0:
            account = pwd.getpwnam(user)
            defaults.update(user=account.pw_uid, group=account.pw_gid, extra_groups=[])
            self.folder.chmod(0o777)
            path = self._copy_within_reach()
        process = subprocess.Popen([str(word) for word in (path, *args)], **defaults | options)
        self._background.append(process)
        return process

    def require_no_sanitizer(self, why):
        require(not re.search(rb"lib[at]san", self.path.read_bytes()), why, optional=True)

    def close(self):
        for process in self._background:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def _copy_within_reach(self):
        """The checkout may lie in a home folder that other users cannot enter."""
        copy = self.folder.parent / self.path.name
        if not copy.exists():
            shutil.copy(self.path, copy)
        return copy


class Perf(Tool):
    """kvmprof prints as perf 6.1 does. Later ones have wider columns, and tips on stdout."""

    @functools.cached_property
    def is_the_model(self):
        return self("version").stdout.startswith("perf version 6.1.")

    def comparable(self, text):
        """The lines of either tool's output: exact under perf 6.1, and otherwise their words."""
        if self.is_the_model:
            return text.split("\n")
        # They show a frame's address in memory, not in its file. The place in the page is the same.
        start_of_frame = r"^\t *|(?:--|;|^[ |]+|\[\.\] )0x"
        text = re.sub(rf"(?m)({start_of_frame})[0-9a-f]*([0-9a-f]{{3}})\b", r"\1\2", text)
        # They explain an event's type and config, and show a config of zero.
        text = re.sub(r", config(:| =) 0 \(\w+\)| \((software|PERF_[A-Z_]+)\)", "", text)
        # They know more of the header's features.
        text = re.sub(r" (CPU_DOMAIN_INFO|E_MACHINE|CLN_SIZE)\b", "", text)
        return [" ".join(line.split()) for line in text.split("\n") if not _LATER_LINE.match(line)]

    def assert_same(self, ours, theirs, *context):
        for our_line, their_line in zip_longest(self.comparable(ours), self.comparable(theirs)):
            assert our_line == their_line, f"{context}\nkvmprof: {our_line}\nperf:    {their_line}"


def _decode(data):
    return (data or b"").decode(errors="surrogateescape")
