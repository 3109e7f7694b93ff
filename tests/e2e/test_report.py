"""`report` beside perf's, on recordings that perf made."""

import pytest

from support.parse import report_counts, report_rows, script_samples, with_ties_sorted


@pytest.fixture
def record(perf, compile_program):
    def run(*options, event="cpu-clock:u"):
        program = compile_program("known_calls", "-O0")
        perf("record", "-N", "--no-bpf-event", "-o", "perf.data", "-e", event, *options, program)
    return run


def rows(tool, *options):
    text = tool("report", "--stdio", "-n", "-g", "none", *options).stdout
    return with_ties_sorted(report_rows(text), lambda row: (row.percents, row.samples))


def headings(tool, *options):
    text = tool("report", "--stdio", *options).stdout
    return [line.split() for line in text.splitlines()
            if line.startswith("# ") and "Tip" not in line and "..." not in line]


def test_rows_and_headings_are_perfs(kvmprof, perf, record):
    record("--sample-cpu")
    for options in ([], ["--sort", "dso"], ["-s", "sym,cpu"], ["-s", "pid,comm"], ["-C", "0"],
                    ["--comms", "known_calls"], ["--dsos", "known_calls"], ["-S", "spin"],
                    ["-S", "spin,heavy"], ["--comms", "other"]):
        assert rows(kvmprof, *options) == rows(perf, *options), options
    for options in ([], ["-n"], ["--dsos", "known_calls"]):
        assert headings(kvmprof, *options) == headings(perf, *options), options
    assert headings(kvmprof, "-q") == []


def test_call_graphs_are_drawn_as_perf_draws_them(kvmprof, perf, record):
    record("-g", "--user-callchains")

    def graph(tool, *options):
        text = tool("report", "--stdio", "-q", *options).stdout
        return next(block for block in text.split("\n\n") if "[.] spin" in block)

    for options in ([], ["--no-children"], ["--no-children", "-s", "sym"], ["-g", "fractal"],
                    ["-g", "flat"], ["-g", "graph,5,2,callee,count"], ["-g", "fractal,10,period"],
                    ["--no-children", "-G"], ["--no-children", "--max-stack", "2"],
                    ["--percent-limit", "15"]):
        # perf takes the function after a call that never returns for the caller.
        expected = graph(perf, *options).replace("never_called", "never_returns")
        expected = expected.replace("[...] (inlined)", "[...]")
        perf.assert_same(graph(kvmprof, *options), expected, options)


def test_folded_stacks_and_the_percent_limit(kvmprof, perf, record):
    record("-g", "--user-callchains")
    options = ("report", "--stdio", "-q", "--no-children", "-g", "folded,0,count", "-S", "spin")
    expected = perf(*options).stdout.replace("never_called", "never_returns")
    assert "spin;heavy;main" in expected

    def chains(text):
        return with_ties_sorted([line.split() for line in perf.comparable(text) if line.strip()],
                                lambda words: words[0])

    assert chains(kvmprof(*options).stdout) == chains(expected)
    limited = rows(kvmprof, "--percent-limit", "30")
    perf.assert_same(*("\n".join(f"{row.percents} {row.keys}" for row in table)
                       for table in (limited, rows(perf, "--percent-limit", "30"))))
    assert 0 < len(limited) < len(rows(kvmprof))


def test_children_count_each_sample_once(kvmprof, record):
    record("-g", "--user-callchains")
    stacks = [sample.stack for sample in script_samples(kvmprof("script").stdout)]
    shares = {row.keys[-1]: row.percents[0] for row in rows(kvmprof, "-s", "sym")}
    for function in ("main", "heavy", "recurse", "never_returns"):
        share = 100 * sum(function in stack for stack in stacks) / len(stacks)
        assert share > 0
        assert shares[f"[.] {function}"] == pytest.approx(share, abs=0.006)
    assert "[.] never_called" not in shares


def test_a_group_stands_side_by_side(kvmprof, perf, record):
    record(event="{cpu-clock,task-clock}:u")
    for options in ([], ["--group"], ["--no-group"]):
        assert rows(kvmprof, *options) == rows(perf, *options)
        assert headings(kvmprof, *options) == headings(perf, *options)
    assert len(rows(kvmprof)[0].percents) == 2


def test_group_joins_events_that_were_recorded_apart(kvmprof, perf, record):
    record(event="cpu-clock:u,task-clock:u")
    assert rows(kvmprof, "--group") == rows(perf, "--group")
    assert headings(kvmprof, "--group") == headings(perf, "--group")


def test_threads_and_processes_as_keys_and_filters(kvmprof, perf, spinner):
    perf("record", "-N", "--no-bpf-event", "-o", "perf.data", "-e", "cpu-clock:u", spinner, 50, 1)
    samples = script_samples(perf("script", "-F", "+pid").stdout)
    tids = [sample.tid for sample in samples]
    pid = samples[0].pid

    def counts(*options):
        return report_counts(kvmprof("report", "-n", *options).stdout)

    assert counts("-s", "tid") == {f"{tid}:spinner": tids.count(tid) for tid in tids}
    assert counts("-s", "tgid") == {f"{pid}:spinner": len(tids)}
    assert counts("-s", "comm", "--tid", max(tids)) == {"spinner": tids.count(max(tids))}
    assert counts("-s", "comm", "--pid", pid) == {"spinner": len(tids)}
    assert counts("-s", "comm", "--pid", 1) == {}


@pytest.mark.parametrize("arguments, message", [
    (["report", "--sort", "colour"], "choose from comm, pid"),
    (["report", "--branch-future"], "there is no option --branch-future"),
    (["report", "--time", "2,1"], "stops before it starts"),
    (["script", "stray"], "takes only options"),
    (["script", "-F", "colour"], "choose from"),
    (["script", "-F", "comm,+pid"], "every field"),
    (["script", "--addr-range", "0x10"], "not a whole number"),
    (["reprot"], "there is no command 'reprot'"),
])
def test_wrong_usage_exits_with_2(kvmprof, arguments, message):
    assert message in kvmprof(*arguments, status=2).stderr
