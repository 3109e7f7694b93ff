"""The modifier S: samples that carry running totals, of which a period is the difference."""

import struct
from collections import Counter

import pytest

from support import crafted
from support.recording import samples

IP, TID, TIME, READ, PERIOD, IDENTIFIER = 1, 2, 4, 16, 256, 1 << 16
FORMAT_ID, FORMAT_GROUP = 4, 8
INHERIT, SAMPLE_ID_ALL = 2, 1 << 18
FORK, EXIT = 7, 4
PID = 100
BROKEN = "do not follow from earlier ones"
GROUP = "{cpu-clock,task-clock}:Su"


class Counts:
    """A recording in which CPU n has the ids 10 + n for the leader and 20 + n for a member."""

    def __init__(self, members=1, inherit=True):
        self.members, self.time = members, 0
        attrs = (struct.pack("<IIQQQQQ80xQQ", 1, 128, 2 * n, 1000 * (n == 0),
                             IP | TID | TIME | READ | PERIOD | IDENTIFIER,
                             FORMAT_ID | FORMAT_GROUP * members, SAMPLE_ID_ALL | INHERIT * inherit,
                             10 + 10 * n, 11 + 10 * n) for n in range(1 + members))
        self.records = [crafted.start(*(crafted.record(64, attr) for attr in attrs))]

    def sample(self, tid, *values, cpu=0, time=None):
        self.time += 10
        counts = [struct.pack("<QQ", value, 10 + 10 * n + cpu) for n, value in enumerate(values)]
        self.records.append(crafted.record(9, struct.pack(
            "<QQiiQQ", 10 + cpu, crafted.CODE, PID, tid, time or self.time, 1000)
            + struct.pack("<Q", len(counts)) * self.members + b"".join(counts), crafted.USER))
        return self

    def task(self, kind, tid):
        self.time += 10
        self.records.append(crafted.record(kind, struct.pack(
            "<4iQiiQQ", PID, PID, tid, PID, self.time, PID, tid, self.time, 10)))
        return self

    def add(self, record):
        self.records.append(record)
        return self

    def periods(self, kvmprof, is_broken=False):
        result = kvmprof("script", "-i", "-", "-F", "period", input=b"".join(self.records))
        assert (BROKEN in result.stderr) == is_broken, result.stderr
        return [int(word) for word in result.stdout.split()]


def test_each_thread_counts_for_itself_on_each_cpu(kvmprof):
    made = Counts().sample(101, 5000, 50).sample(102, 1000, 10).sample(101, 300, 3, cpu=1)
    made.sample(101, 6000, 50).sample(102, 9000, 17).sample(102, 400, 4, cpu=1)
    assert made.periods(kvmprof) == [5000, 50, 1000, 10, 300, 3, 1000, 8000, 7, 400, 4]


def test_an_event_without_a_group(kvmprof):
    made = Counts(members=0).sample(101, 5000).sample(102, 1000).sample(101, 5500)
    assert made.periods(kvmprof) == [5000, 1000, 500]


def test_threads_share_a_counter_that_is_not_inherited(kvmprof):
    made = Counts(inherit=False).sample(101, 1000, 10).sample(102, 3000, 15)
    assert made.periods(kvmprof) == [1000, 10, 2000, 5]


@pytest.mark.parametrize("tid, second", [(-1, 2000), (PID, 3000)])
def test_a_whole_cpu_has_one_count_though_its_attr_says_inherit(kvmprof, tid, second):
    made = Counts(members=0).add(crafted.record(69, struct.pack("<4Qq", 1, 10, 0, 0, tid)))
    assert made.sample(101, 1000).sample(102, 3000).periods(kvmprof) == [1000, second]


@pytest.mark.parametrize("told", [[EXIT], [FORK], [EXIT, FORK]])
def test_a_tid_that_is_used_again_counts_from_zero(kvmprof, told):
    made = Counts()
    for life in 1, 2, 3:
        made.sample(101, 1000 * life, 10 * life)
        for kind in told:
            made.task(kind, 101)
    assert made.periods(kvmprof) == [1000, 10, 2000, 20, 3000, 30]


def test_a_lower_count_gives_a_new_thread_away(kvmprof):
    made = Counts().sample(101, 5000, 5).sample(101, 700, 1, cpu=1)
    made.sample(101, 1000, 10).sample(101, 900, 2, cpu=1)
    assert made.periods(kvmprof, is_broken=True) == [5000, 5, 700, 1, 1000, 10, 900, 2]


def test_a_thread_keeps_its_counts_when_exec_gives_it_the_first_tid(kvmprof):
    made = Counts(members=0).sample(PID, 100).sample(101, 200).sample(102, 5000)
    made.task(EXIT, 101).task(EXIT, PID).sample(PID, 6000).sample(PID, 6500)
    assert made.periods(kvmprof) == [100, 200, 5000, 1000, 500]


def test_a_shared_counter_that_goes_backwards_gains_nothing(kvmprof):
    made = Counts(inherit=False).sample(101, 5000, 50).sample(101, 6000, 49).sample(101, 7000, 52)
    assert made.periods(kvmprof, is_broken=True) == [5000, 50, 1000, 1000, 3]


def test_late_and_lost_samples_leave_the_sum_right(kvmprof):
    made = Counts(members=0).sample(101, 1000).sample(101, 4000).task(EXIT, 101)
    made.add(crafted.ROUND * 2).sample(101, 2000, time=15).sample(101, 5000, time=25)
    assert made.periods(kvmprof) == [1000, 3000, 1000]


def test_threads_that_have_ended_make_room(kvmprof):
    """Together they have more counts than a reader keeps."""
    members, threads = 63, 17_000
    counts = b"".join(struct.pack("<QQ", n == 0, 10 + 10 * n) for n in range(members + 1))
    made = Counts(members=0)
    made.records = [crafted.start(crafted.record(64, struct.pack(
        "<IIQQQQQ80xQ", 1, 128, 0, 1, TID | TIME | READ | IDENTIFIER, FORMAT_ID | FORMAT_GROUP,
        SAMPLE_ID_ALL | INHERIT, 10)))]
    for tid in range(101, 101 + threads):
        made.add(crafted.record(9, struct.pack("<QiiQQ", 10, PID, tid, made.time + 1, members + 1)
                                + counts, crafted.USER)).task(EXIT, tid)
    assert made.periods(kvmprof) == [1] * threads


def by_thread(read):
    totals = Counter()
    for sample in read:
        totals[sample.tid, sample.event.split(":")[0]] += sample.period
    return totals


def test_perfs_recording_of_threads(kvmprof, perf, spinner):
    perf("record", "-N", "--no-bpf-event", "-o", "perf.data", "-e", GROUP, spinner, 30, 2)
    assert by_thread(samples(kvmprof)) == by_thread(samples(perf)) != {}


def test_perfs_recording_of_whole_cpus(kvmprof, perf, spinner, require, may_sample_kernel):
    """perf 6.1 leaves `inherit` set, which a kernel before 6.12 refuses."""
    made = perf("record", "-N", "--no-bpf-event", "-o", "perf.data", "-a", "-e", "cpu-clock:S",
                "-F", 500, spinner, 30, 2, status=None)
    require(made.returncode == 0, made.stderr, optional=True)
    fields = ["script", "-F", "tid,time,period", "--ns"]
    perf.assert_same(kvmprof(*fields).stdout, perf(*fields).stdout)


@pytest.mark.parametrize("events", [GROUP, "cpu-clock:Su"])
def test_new_threads_are_followed(kvmprof, perf, spinner, require, events):
    notes = kvmprof("record", "-N", "-e", events, "-F", 1000, spinner, 100, 2).stderr
    require("does not follow" not in notes, "it takes Linux 6.12", optional=True)
    totals = by_thread(samples(perf))
    assert by_thread(samples(kvmprof)) == totals
    assert len(totals) == 3 * (2 if events == GROUP else 1)
    # The clocks also run while a virtual machine's CPU is taken away.
    assert all(70e6 < total < 1e9 for total in totals.values()), totals


def test_each_file_of_a_series_counts_from_zero(kvmprof, installed_perf, spinner, tmp_path):
    kvmprof("record", "-N", "-e", GROUP, "-F", 1000, "--switch-output=1K", spinner, 1500)
    files = sorted(tmp_path.glob("perf.data.2*"))
    for reader in (kvmprof, installed_perf):
        series = [samples(reader, "-i", file) for file in files]
        assert sum(map(bool, series)) >= 2
        read = [it for part in series for it in part if it.event.startswith("task-clock")]
        elapsed = (float(read[-1].time) - float(read[0].time)) * 1e9
        assert 1.2e9 < sum(it.period for it in read[1:]) < 1.05 * elapsed
