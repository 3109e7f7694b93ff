"""Fields, time slices, groups, parents and listed samples, beside perf's where it has them."""

import collections
import re

import pytest

from support.parse import report_rows, script_samples, with_ties_sorted


@pytest.fixture
def record(perf, compile_program):
    def run(*options, event="cpu-clock:u"):
        program = compile_program("known_calls", "-O0", "-static")
        perf("record", "-N", "--no-bpf-event", "-o", "perf.data", "-e", event, *options, program)
    return run


def table(tool, *options):
    """Headings and rows as words, in their order."""
    text = tool("report", "--stdio", "-g", "none", *options).stdout
    return [line.split() for line in text.splitlines()
            if line.strip("# .") and "Tip" not in line]


def ranking(tool, *options):
    """The same, with rows of equal shares in a fixed order."""
    return with_ties_sorted(table(tool, *options),
                            lambda words: re.findall(r"[\d.]+%", " ".join(words)))


def test_columns_are_perfs(kvmprof, perf, record):
    # A later perf notes the first and last time only in its pass for build ids.
    record(*([] if perf.is_the_model else ["--no-buildid-mmap"]))
    for options in (["-F", "overhead,sample,period,sym"], ["-F", "sym,overhead"], ["-F", "+period"],
                    ["--show-total-period", "-n", "--show-cpu-utilization"], ["-t", ",", "-n"],
                    ["-w", "10,5,6,12"], ["--hierarchy", "-n"], ["-U", "-n"], ["-s", "sample,dso"],
                    ["--percentage", "relative", "-S", "spin,heavy"], ["--time", "10%/2"],
                    ["--time", "0%-10%,50%-70%"], ["-s", "time,sym", "--time-quantum", "20ms"]):
        assert ranking(kvmprof, *options) == ranking(perf, *options), options
    verbose = table(kvmprof, "-q", "-v")[0]
    assert verbose[2].endswith("/known_calls") and verbose[3].startswith("0x")


def test_time_slices(kvmprof, perf, record):
    record()
    in_order = ("-F", "time,sample", "-s", "time", "--ns", "-q")
    assert table(kvmprof, *in_order) == table(perf, *in_order)
    times = [int(sample.time.replace(".", ""))
             for sample in script_samples(perf("script", "--ns").stdout)]
    slices = collections.Counter(time // 50_000_000 * 50_000_000 for time in times)
    rows = table(kvmprof, *in_order, "--time-quantum", "0.05s")
    assert [(int(time.replace(".", "")), int(count)) for time, count in rows] == sorted(
        slices.items())


def test_parents(kvmprof, perf, record):
    record("-g", "--user-callchains")
    for options in (["-s", "parent"], [], ["-x"]):
        options += ["--no-children", "-n", "-p", "^(heavy|light)$"]
        assert ranking(kvmprof, *options) == ranking(perf, *options), options


def test_groups_sort_by_any_member(kvmprof, perf, record):
    record("-c", "100000", event="{cpu-clock,task-clock,page-faults/period=1/}:u,"
                                 "{cpu-clock,page-faults/period=1/}:u")

    def tables(index):
        text = kvmprof("report", "-n", "-s", "sym", "--group-sort-idx", index).stdout
        return [[row.percents for row in report_rows(part)]
                for part in text.split("# Samples:")[1:]]

    for index, by_table in ((1, (1, 1)), (2, (2, 0))):
        assert len(tables(index)) == 2
        for rows, member in zip(tables(index), by_table):
            shares = [percents[member] for percents in rows]
            assert shares == sorted(shares, reverse=True) and shares[0] > shares[-1]
    assert tables(2)[0] != tables(0)[0]


def test_sorting_by_a_member_needs_a_group(kvmprof, record):
    record(event="cpu-clock:u,task-clock:u")
    assert "-e '{" in kvmprof("report", "--group-sort-idx", "1", status=2).stderr
    kvmprof("report", "--group", "--group-sort-idx", "1")


def test_listed_samples_are_a_uniform_choice_of_the_rows_own(kvmprof, perf, record):
    record()
    times = [sample.time for sample in script_samples(perf("script", "--ns").stdout)
             if sample.stack == ["spin"]]
    quarters = collections.Counter()
    for _ in range(40):
        text = kvmprof("report", "-S", "spin", "--samples", 20, "--ns").stdout
        listed = re.findall(r"sample at (\S+)", text)
        assert len(set(listed)) == 20
        quarters.update(4 * times.index(time) // len(times) for time in listed)
    # 200 are expected in each, with a standard deviation of 12.
    assert all(130 < quarters[quarter] < 270 for quarter in range(4)), quarters
    everything = kvmprof("report", "-S", "spin", "--samples", 10**6, "--ns").stdout
    assert re.findall(r"sample at (\S+)", everything) == times


@pytest.mark.parametrize("options, message", [
    (["-F", "colour"], "overhead_guest_sys"),
    (["--time-quantum", "5min"], "s, ms, us or ns"),
    (["--time", "10%/11"], "10%/2"),
    (["--percentage", "half"], "absolute, relative"),
])
def test_wrong_values_are_refused_with_the_choices(kvmprof, options, message):
    assert message in kvmprof("report", *options, status=2).stderr
