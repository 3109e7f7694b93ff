"""Expected values for guest samples, from sources that share no code with kvmprof."""

import bisect
import re
from collections import Counter, defaultdict
from typing import NamedTuple

KERNEL_HALF = 1 << 63
_RAW_SAMPLE = re.compile(r"PERF_RECORD_SAMPLE\(IP, 0x([0-9a-f]+)\): (-?\d+)/-?\d+: (\w+)")
_GUEST_MODES = (4, 5)


class RawSample(NamedTuple):
    pid: int
    ip: int
    in_guest: bool


def raw_samples(perf, path):
    """Every sample in the file, from perf's dump of its records."""
    dump, notes, _ = perf("report", "--dump-raw-trace", "-i", path)
    assert "too small" not in notes
    return [RawSample(int(pid), int(ip, 16), int(misc, 16) & 7 in _GUEST_MODES)
            for misc, pid, ip in _RAW_SAMPLE.findall(dump)]


class Symbols:
    """The text symbols of a kallsyms file, or of nm's output."""

    def __init__(self, listing):
        self._names = defaultdict(list)
        self.addresses = {}
        for address, name in re.findall(r"(?m)^([0-9a-f]+) [tTwW] (\S+)", listing):
            self._names[int(address, 16)].append(name)
            self.addresses[name] = int(address, 16)
        self.starts = sorted(self._names)

    def names_at(self, ip):
        return self._names[self.starts[bisect.bisect_right(self.starts, ip) - 1]]

    def counts(self, ips, preferred=()):
        """Samples by function. Of several names for one address, any is right: see `preferred`."""
        return Counter(max(self.names_at(ip), key=lambda name: name in preferred) for ip in ips)
