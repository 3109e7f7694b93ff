"""The package's systemd unit, and its limits for a process that systemd has not started."""

import ctypes
import errno
import subprocess
from pathlib import Path

UNIT = Path(__file__).resolve().parents[2] / "packaging/kvmprof.service"
_SCMP_ACT_ALLOW, _SCMP_ACT_ERRNO = 0x7fff0000, 0x50000


def words_of(setting):
    return [word for line in UNIT.read_text().splitlines() if line.startswith(setting + "=")
            for word in line.removeprefix(setting + "=").split()]


def bounding_set():
    """As an option of setpriv."""
    names = [name.removeprefix("CAP_").lower() for name in words_of("CapabilityBoundingSet")]
    return "--bounding-set=-all" + "".join(f",+{name}" for name in names)


def system_calls():
    listing = subprocess.run(["systemd-analyze", "syscall-filter"], text=True, check=True,
                             capture_output=True).stdout
    groups = {}
    for line in listing.splitlines():
        if line.startswith("@"):
            members = groups[line.strip()] = []
        elif line.startswith(" ") and not line.strip().startswith("#"):
            members.append(line.strip())
        elif line.startswith("#"):
            break

    def expand(names):
        return {call for name in names
                for call in (expand(groups[name]) if name in groups else [name])}
    return expand(words_of("SystemCallFilter"))


def system_call_filter():
    """A function for Popen's preexec_fn, after which other calls fail as under the unit."""
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_SCMP_ACT_ERRNO | errno.EPERM))
    for name in system_calls():
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        if number >= 0:
            assert seccomp.seccomp_rule_add(rules, _SCMP_ACT_ALLOW, number, 0) == 0

    def load():
        assert seccomp.seccomp_load(rules) == 0
    return load
