"""Scrapes as Parca does, and as Grafana Alloy does for Pyroscope, and refuses what they refuse.

Debian has none of them. The rules and default limits are those of their sources of mid-2026.
"""

import gzip
import time
from collections import defaultdict

from kvmlab.service import profile_path

SAMPLE_TYPE, SAMPLE, MAPPING, LOCATION, FUNCTION, STRING = range(1, 7)
TIME, DURATION, PERIOD_TYPE, PERIOD = range(9, 13)
ID, SAMPLE_LOCATIONS, SAMPLE_VALUES, SAMPLE_LABEL, LOCATION_LINE = 1, 1, 2, 3, 4
CPU_TIME = ("cpu", "nanoseconds")


def _varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 0x7f) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def _packed(data):
    at = 0
    while at < len(data):
        value, at = _varint(data, at)
        yield value


def _fields(data):
    """The values of a protobuf message, by the field's number."""
    fields, at = defaultdict(list), 0
    while at < len(data):
        key, at = _varint(data, at)
        assert key & 7 in (0, 2)
        value, at = _varint(data, at)
        if key & 7 == 2:
            value, at = data[at:at + value], at + value
        fields[key >> 3].append(value)
    return fields


class WireProfile:
    """profile.proto as it was sent. pprof itself would renumber and mend it."""

    def __init__(self, body):
        self.bytes = gzip.decompress(body)
        self.fields = _fields(self.bytes)
        self.strings = [text.decode() for text in self.fields[STRING]]
        assert self.strings[0] == ""
        self.samples = self.messages(SAMPLE)
        self.types = list(map(self.pair, self.fields[SAMPLE_TYPE]))
        for sample in self.samples:
            assert len(list(_packed(b"".join(sample[SAMPLE_VALUES])))) == len(self.types)

    def messages(self, field):
        return list(map(_fields, self.fields[field]))

    def pair(self, message):
        """A type and its unit, or a label and its text."""
        fields = _fields(message)
        return tuple(self.strings[sum(fields[number])] for number in (1, 2))

    def label_sets(self):
        return {frozenset(map(self.pair, sample[SAMPLE_LABEL])) for sample in self.samples}


def _scrape(service, target_labels, seconds):
    # With `params` in the job, both add `seconds` once more for each target.
    fetched = service.get(profile_path(target_labels, seconds, seconds))
    return fetched.headers["Content-Type"], WireProfile(fetched.body)


def scrape_as_parca(service, target_labels, interval):
    _, profile = _scrape(service, target_labels, interval)
    for table in MAPPING, LOCATION, FUNCTION:
        ids = [sum(row[ID]) for row in profile.messages(table)]
        assert ids == list(range(1, len(ids) + 1)), "Parca takes ids for indexes"
    known = range(1, len(profile.fields[LOCATION]) + 1)
    assert all(location in known for sample in profile.samples
               for location in _packed(b"".join(sample[SAMPLE_LOCATIONS])))
    # It shows cores: the samples times the period, over the duration.
    assert profile.fields[PERIOD][-1] > 0
    assert abs(profile.fields[DURATION][-1] / 1e9 - interval) <= 1
    return profile


def scrape_as_alloy(service, target_labels, interval):
    """Returns the profile, in which each set of labels becomes a series."""
    content_type, profile = _scrape(service, target_labels, interval - 1)
    assert content_type.startswith("application/octet-stream")
    assert CPU_TIME in profile.types and profile.pair(profile.fields[PERIOD_TYPE][-1]) == CPU_TIME
    assert not any("-" in name for name, _ in profile.types)
    assert -3600 < profile.fields[TIME][-1] / 1e9 - time.time() < 600
    assert len(profile.bytes) <= 4 << 20 and len(profile.samples) <= 16000
    for labels in profile.label_sets():
        assert len(labels) + len(target_labels) <= 30
        assert all(len(text.encode()) <= 2048 for _, text in labels)
    assert all(location[LOCATION_LINE] for location in profile.messages(LOCATION)), (
        "Pyroscope keeps no address where the mapping has functions")
    return profile
