"""`top`, as text and on a terminal, on programs whose behaviour is known."""

import os
import re
import signal
import subprocess
from itertools import islice
from pathlib import Path

import pytest

from support.parse import report_counts, report_rows
from support.tmux import Tmux

FOR_EVER = 600_000
HEADING = "# kvmprof top: "
MAX_TABLES = 600
QUICKLY = ("-e", "cpu-clock:u", "-F", 1000, "-d", 0.1, "-n")


@pytest.fixture
def start():
    """Starts a program, which waits for the end of its input unless `busy` is set."""
    started = []

    def run(*words, busy=True):
        process = subprocess.Popen(list(map(str, words)), stdin=subprocess.PIPE,
                                   stdout=subprocess.PIPE)
        started.append(process)
        assert process.stdout.readline() == b"ready\n"
        if busy:
            process.stdin.close()
        return process

    yield run
    for process in started:
        process.kill()
        process.wait()


def each_table(top):
    text = ""
    for line in top.stdout:
        if line.startswith(HEADING) and text:
            yield text
            text = ""
        text += line
    yield text


def first(tables, test):
    for table in islice(tables, MAX_TABLES):
        if test(table):
            return table
    pytest.fail(f"the expected table never came; the last one was:\n{table}")


def samples_in(table, symbol="leaf"):
    return report_counts(table).get(symbol, 0)


def resident_kib(pid):
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def test_a_pipe_gets_tables_with_perfs_columns(kvmprof, spinner, start):
    top = kvmprof.popen("top", *QUICKLY, "-p", start(spinner, FOR_EVER).pid)
    table = first(each_table(top), lambda table: samples_in(table) >= 50)
    assert re.search(r"# Overhead +Samples +Shared Object +Symbol", table)
    row = report_rows(table)[0]
    assert row.keys == ("spinner", "[.] leaf")
    assert row.percents[0] > 90


def test_the_whole_machine_is_the_default(kvmprof, spinner, start, require):
    require(os.geteuid() == 0, "sampling every CPU needs root")
    top = kvmprof.popen("top", *QUICKLY, "-s", "pid,symbol", "-E", 10000)
    tables = each_table(top)
    next(tables)
    late = start(spinner, FOR_EVER)
    first(tables, lambda table: re.search(rf" {late.pid}:spinner +\[\.\] leaf", table))


@pytest.mark.parametrize("mode", ["fp", "dwarf"])
def test_stacks_outlast_refreshes(kvmprof, spinner, start, mode):
    top = kvmprof.popen("top", *QUICKLY, "--call-graph", mode, "-p", start(spinner, FOR_EVER).pid)
    tables = each_table(top)
    for _ in range(5):
        table = first(tables, lambda table: samples_in(table) >= 50)
        children = {row.keys[-1]: row.percents[0] for row in report_rows(table)}
        assert min(children[f"[.] {name}"] for name in ("main", "work", "outer", "leaf")) > 90
        assert re.search(r"main\n[ |]+work\n[ |%.\d\n-]+outer\n", table)


def test_a_switch_stays_off_across_refreshes(kvmprof, spinner, start):
    target = start(spinner, FOR_EVER)
    top = kvmprof.popen("top", *QUICKLY, "-z", "-e", "cpu-clock:u", "--switch-off", "cpu-clock:u",
                        "--show-on-off-events", "-p", target.pid)
    tables = each_table(top)
    assert [samples_in(table) for table in (first(tables, samples_in), next(tables))] == [1, 0]


def test_entries_limits_the_rows(kvmprof, spinner, start):
    top = kvmprof.popen("top", *QUICKLY, "-g", "-E", 2, "-p", start(spinner, FOR_EVER).pid)
    assert len(report_rows(first(each_table(top), report_rows))) == 2


def tables_after_a_burst(kvmprof, spinner, start, *options):
    """From the last table that had new samples to the first that has no rows."""
    target = start(spinner, FOR_EVER)
    tables = each_table(kvmprof.popen("top", *QUICKLY, *options, "-p", target.pid))
    seen = [first(tables, lambda table: samples_in(table) >= (1 if options else 100))]
    target.send_signal(signal.SIGSTOP)
    first(tables, lambda table: seen.append(table) or not report_rows(table))
    last_busy = max(index for index, table in enumerate(seen) if f"{HEADING}0 " not in table)
    return seen[last_busy:]


def test_old_samples_fade_by_an_eighth(kvmprof, spinner, start):
    counts = [sum(report_counts(table).values())
              for table in tables_after_a_burst(kvmprof, spinner, start)]
    assert len(counts) > 10
    for before, after in zip(counts, counts[1:]):
        assert abs(after - before * 7 / 8) < 1


def test_zero_forgets_each_interval(kvmprof, spinner, start):
    assert len(tables_after_a_burst(kvmprof, spinner, start, "-z")) == 2


def test_it_ends_with_its_target(kvmprof, spinner, start):
    target = start(spinner, 100, busy=False)
    top = kvmprof.popen("top", *QUICKLY, "-z", "-p", target.pid)
    tables = each_table(top)
    next(tables)
    target.stdin.close()
    assert sum(map(samples_in, tables)) >= 20
    assert top.wait() == 0


@pytest.mark.parametrize("ending, status", [
    (signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL),
    ("close", 128 + signal.SIGPIPE)])
def test_the_recorder_ends_with_top(kvmprof, spinner, start, ending, status):
    top = kvmprof.popen("top", *QUICKLY, "-p", start(spinner, FOR_EVER, busy=False).pid)
    next(each_table(top))
    # With no process of its own, the recorder cannot be left behind.
    tasks = list(Path(f"/proc/{top.pid}/task").iterdir())
    assert "kvmprof-record\n" in [(task / "comm").read_text() for task in tasks]
    assert not any((task / "children").read_text() for task in tasks)
    top.stdout.close() if ending == "close" else top.send_signal(ending)
    assert top.wait(60) == status


@pytest.mark.parametrize("options, status", [(("-p", 2**31 - 1), 1), (("-e", "nonsense"), 2)])
def test_it_fails_to_start_as_record_does(kvmprof, options, status):
    options = ("-p", os.getpid(), *options) if status == 2 else options
    assert kvmprof("top", *options, status=status) == kvmprof("record", *options, status=status)


def test_the_recorders_notes_reach_the_user(kvmprof, spinner, start):
    options = ("-e", "cpu-clock:u", "-F", 2**31, "-p", start(spinner, FOR_EVER, busy=False).pid)
    note = kvmprof("record", "-N", *options, "--", "true").stderr.splitlines()[0]
    assert "max_sample_rate" in note
    assert kvmprof.popen("top", *options).stderr.readline() == note + "\n"


@pytest.mark.parametrize("options, message", [
    (("-d", "0"), "0.1 to 3600"), (("-E", "0"), "from 1"), (("-s", "colour"), "symbol"),
    (("-F", 9, "-c", 9), "give one"), (("--guest-unwind", "fp"), "needs --vm")])
def test_wrong_usage(kvmprof, options, message):
    assert message in kvmprof("top", *options, status=2).stderr


def test_memory_stays_level_in_a_storm_of_processes(kvmprof, compile_program, start):
    kvmprof.require_no_sanitizer("the sanitizer holds on to freed memory")
    churn = start(compile_program("churn", "-O0"), busy=False)
    # Small rings bound what queues up while a loaded machine keeps top from reading.
    top = kvmprof.popen("top", *QUICKLY, "-m", "256K", "-g", "-s", "comm,dso,symbol", "-p",
                        churn.pid, stdout=subprocess.DEVNULL)
    churn.stdin.close()

    def size_after(tens):
        assert len(list(islice(churn.stdout, tens))) == tens
        return resident_kib(top.pid)

    settled = size_after(4)
    # The names alone, were they kept, would take over 100 bytes each, or 30 MB.
    assert size_after(10) < settled + 16_000


@pytest.fixture
def tmux(tmp_path):
    with Tmux(tmp_path) as terminal:
        yield terminal


def test_the_browser_keeps_its_place_over_refreshes(tmux, kvmprof_path, spinner, start):
    tmux.start(kvmprof_path, "top", *QUICKLY, "-g", "-p", start(spinner, FOR_EVER).pid)
    tmux.wait_for("[.] leaf", "libc.so", "samples/s")
    tmux.press("/")
    tmux.type("leaf\r")
    tmux.wait_for("filter: leaf", without="[.] outer")
    tmux.press("d", "e")
    title = tmux.wait_for("DSO: spinner", "outer").splitlines()[0]
    for _ in range(3):
        screen = tmux.wait_until(lambda screen: title not in screen)
        title = screen.splitlines()[0]
        assert "[.] leaf" in screen and "outer" in screen
    tmux.press("q")
    assert tmux.wait_for_exit() == 0


def test_the_browser_lives_without_samples(tmux, kvmprof_path, spinner, start):
    target = start(spinner, FOR_EVER, busy=False)
    tmux.start(kvmprof_path, "top", *QUICKLY, "-F", 2**31, "-p", target.pid)
    tmux.wait_for("No samples yet", "0 samples/s", "1 note")
    tmux.press("n")
    tmux.wait_for("max_sample_rate")
    tmux.press("q", "z")
    tmux.wait_for("last interval only")
    target.stdin.close()
    tmux.wait_for("[.] leaf")
    target.send_signal(signal.SIGSTOP)
    tmux.wait_for("No samples yet")
    tmux.press("p")
    tmux.wait_for("paused")
    target.kill()
    assert tmux.wait_for_exit() == 0


def test_a_failure_to_start_stays_on_the_terminal(tmux, kvmprof_path):
    tmux.start(kvmprof_path, "top", "-p", 2**31 - 1)
    assert tmux.wait_for_exit() == 1
    assert str(2**31 - 1) in tmux.screen()


@pytest.mark.parametrize("options, symbols", [
    ("-g --symbols outer,work", {"outer", "work"}),
    ("-g --no-children --ignore-callees ^outer$ -f 20", {"outer"}),
    ("-g --max-stack 2 -f 40 -K --dsos spinner --comms spinner", {"leaf", "outer"})])
def test_filters_choose_the_rows(kvmprof, spinner, start, options, symbols):
    top = kvmprof.popen("top", *QUICKLY, *options.split(), "-p", start(spinner, FOR_EVER).pid)
    first(each_table(top), lambda table: set(report_counts(table)) == symbols)


def test_other_commands_count_in_the_total_and_hidden_code_does_not(kvmprof, spinner, start):
    target = start(spinner, FOR_EVER)
    others = each_table(kvmprof.popen("top", *QUICKLY, "--comms", "absent", "-p", target.pid))
    assert not report_rows(first(others, lambda table: re.search(r"# Samples: \d\d", table)))
    hidden = each_table(kvmprof.popen("top", *QUICKLY, "-U", "-p", target.pid))
    assert not any("# Samples" in table for table in islice(hidden, 5))
    target.send_signal(signal.SIGSTOP)
    first(others, lambda table: "# Samples" not in table)


def test_a_function_is_annotated_as_it_runs(kvmprof, spinner, start):
    top = kvmprof.popen("top", *QUICKLY, "--sym-annotate", "leaf", "-M", "intel",
                        "-p", start(spinner, FOR_EVER).pid)
    assert "push   rbp" in first(each_table(top), lambda table: "<leaf>:" in table)
