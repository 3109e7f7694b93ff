"""The histogram browser in a real terminal. Its figures are checked against perf's text."""

import lzma
import os
import re
import shlex
import signal
from pathlib import Path

import pytest

from support.parse import report_rows
from support.tmux import PROMPT, Tmux

HELP = "Press '?' for help"
CURSOR = re.compile(r"^(?:\x1b\[[\d;]*m)*\x1b\[(?:0;)?7m(.*)", re.MULTILINE)


@pytest.fixture
def tmux(tmp_path):
    with Tmux(tmp_path, 120, 30) as terminal:
        yield terminal


@pytest.fixture
def record(perf, compile_program):
    def run(*options, event="cpu-clock:u"):
        perf("record", "-N", "--no-bpf-event", "-o", "perf.data", "-e", event, *options,
             compile_program("known_calls", "-O0"))
    return run


@pytest.fixture
def browse(tmux, kvmprof_path):
    def start(*options, env=None):
        tmux.start(kvmprof_path, "report", *options, env=env)
        return tmux.wait_for(HELP)
    return start


@pytest.fixture
def guests(data, tmp_path):
    """Two guests, 112 and 114, and their host."""
    folder = data / "guests/two"
    (tmp_path / "perf.data").write_bytes(lzma.decompress((folder / "perf.data.xz").read_bytes()))
    return "--guestmount", folder / "guestmount"


def lines(screen):
    """What lies between the heading and the status line, with single blanks."""
    return [" ".join(line.split()) for line in screen.splitlines()[2:-1] if line.strip()]


def rows(text):
    return sorted(report_rows(re.sub(r"^[-+]", " ", text, flags=re.MULTILINE)))


def wait_for_cursor(tmux, text):
    def is_there(screen):
        return any(text in line for line in CURSOR.findall(screen.split("\n", 1)[1])[:1])
    tmux.wait_until(is_there, styles=True)


def search(tmux, text):
    tmux.type(f"/{text}")
    tmux.press("Enter")
    return tmux.wait_for(f"filter: {text}")


def choose(tmux, entry):
    """In the menu that is open, or about to be."""
    screen = tmux.wait_for(entry).splitlines()
    top = next(n for n, line in enumerate(screen) if re.search("┌|l.*qk", line[3:]))
    line = next(n for n, line in enumerate(screen) if n > top and entry in line)
    tmux.press(*["Down"] * (line - top - 1), "Enter")


def saved(tmux, tmp_path, number=0):
    tmux.press("P")
    tmux.wait_for(f"perf.hist.{number} written")
    return (tmp_path / f"perf.hist.{number}").read_text()


def pid_of_browser(tmux):
    shell = tmux.state("pane_pid")
    return int(Path(f"/proc/{shell}/task/{shell}/children").read_text())


def check_restored(tmux):
    assert (tmux.state("alternate_on"), tmux.state("cursor_flag")) == ("0", "1")
    assert tmux.state("keypad_cursor_flag") == "0"
    tmux.shell("stty -a | grep -o -w -e '-*icanon' -e '-*echo' | xargs echo modes:")
    tmux.wait_for("modes: icanon echo")


def test_rows_are_perfs_and_p_never_overwrites(tmux, browse, record, perf, tmp_path):
    record()
    expected = rows(perf("report", "--stdio", "-n").stdout)
    screen = browse("-n")
    assert "of event 'cpu-clock:u'" in screen.splitlines()[0]
    assert screen.splitlines()[1].split()[:3] == ["Overhead", "Samples", "Command"]
    assert rows(screen)[-1] == expected[-1]
    assert rows(saved(tmux, tmp_path)) == expected
    search(tmux, "spi")
    assert [row.keys[-1] for row in rows(saved(tmux, tmp_path, 1))] == ["[.] spin"]
    assert rows((tmp_path / "perf.hist.0").read_text()) == expected
    tmux.press("?")
    tmux.wait_for("zoom into the kernel")
    tmux.press("q", "q")
    assert tmux.wait_for_exit() == 0
    check_restored(tmux)


def test_rows_open_into_call_trees(tmux, browse, record, perf):
    record("-g", "--user-callchains")
    heavy = re.search(r"--([\d.]+%)--heavy", perf("report", "--stdio", "--no-children").stdout)[1]
    assert lines(browse("--no-children"))[0].startswith("+ ")
    tmux.press("Enter")
    tmux.wait_for("   + spin")
    tmux.press("Down", "+")
    tmux.wait_for(f"      + {heavy} heavy", without=" main\n")
    tmux.press("e")
    assert re.search(rf"- {heavy} heavy\n +main\n", tmux.wait_for(f"- {heavy} heavy"))
    tmux.press("c")
    tmux.wait_for(HELP, without="% heavy\n")
    tmux.press("E")
    tmux.wait_for(f"- {heavy} heavy")
    tmux.press("C")
    tmux.wait_until(lambda screen: not any(line.startswith("-") for line in lines(screen)))


def test_folded_stacks_are_one_line_each(tmux, browse, record):
    record("-g", "--user-callchains")
    browse("--no-children", "-g", "folded")
    tmux.press("Enter")
    tmux.wait_for("% spin;heavy;main")


def test_a_hierarchy_opens_key_by_key(tmux, browse, record):
    record()
    assert "Command / Shared Object / Symbol" in browse("--hierarchy")
    tmux.press("e")
    shown = lines(tmux.wait_for("[.] spin"))
    assert [line.split()[-1] for line in shown[:3]] == ["known_calls", "known_calls", "spin"]
    assert "[.] spin" not in search(tmux, "add")
    tmux.wait_for("[.] add")


def test_several_events_are_listed_first(tmux, browse, record):
    record(event="cpu-clock:u,task-clock:u")
    assert "Available samples" in browse()
    tmux.press("Down", "Enter")
    tmux.wait_for("'task-clock:u', Event count", "[.] spin")
    tmux.press("Tab")
    tmux.wait_for("'cpu-clock:u', Event count")
    tmux.press("Left")
    tmux.wait_for("Available samples")
    tmux.press("Escape")
    choose(tmux, "Yes")
    assert tmux.wait_for_exit() == 0


def test_zooms_nest_and_match_the_filters(tmux, browse, guests, kvmprof, tmp_path):
    options = *guests, "-n", "--no-children", "-g", "none"

    def text(*filters):
        return rows(kvmprof("report", *options, "-s", "vm,comm,dso,sym", *filters).stdout)

    vm, comm, dso, _ = rows(browse(*options))[-1].keys
    tmux.press("v")
    tmux.wait_for(f"VM: {vm} |")
    assert rows(saved(tmux, tmp_path)) == text("--vm", vm)
    tmux.press("m")
    choose(tmux, f"Zoom into {dso} DSO")
    tmux.wait_for(f"VM: {vm}, DSO: {dso} |")
    assert rows(saved(tmux, tmp_path, 1)) == [row for row in text("--vm", vm) if row.keys[2] == dso]
    tmux.press("Left", "Left", "t")
    tid = re.search(r"\((\d+)\) \|", tmux.wait_for(f"thread: {comm}(", without="VM:"))[1]
    assert rows(saved(tmux, tmp_path, 2)) == text("--tid", tid)
    tmux.press("t", "k")
    tmux.wait_for("DSO: [guest.kernel.kallsyms", without="thread:")
    tmux.press("k")
    assert rows(saved(tmux, tmp_path, 3)) == text()


def test_a_rows_samples_lead_to_the_script(tmux, browse, record, perf):
    record("--sample-cpu")
    browse("--samples", 60)
    tmux.press("Enter")
    choose(tmux, "List 60 samples")
    tmux.press("End")
    time, tid = re.findall(r"(\d+\.\d{9})  tid (\d+)", tmux.wait_for("60/60"))[-1]
    assert re.search(rf"{tid} .*{time}:.* spin", perf("script", "--ns").stdout)
    tmux.press("Enter")
    tmux.wait_for(f"Show thread {tid} with source lines", "Show CPU")
    tmux.press("Enter")
    tmux.wait_for(f"{time}:", "spin+0x")


def test_a_row_opens_its_time_slice(tmux, browse, record):
    record()
    start = re.search(r"% +(\d+\.\d{6})", browse("-s", "time", "--time-quantum", "1ms"))[1]
    tmux.press("Right")
    choose(tmux, f"Show the time slice at {start}000")
    times = re.findall(r"(\d+\.\d{3})\d{6}:", tmux.wait_for("cpu-clock:u:"))
    assert set(times) == {start[:-3]}


def test_the_cursor_outlasts_any_size(tmux, browse, guests):
    third = lines(browse(*guests, "--no-children"))[2].split()[1]
    tmux.press("Down", "Down")
    wait_for_cursor(tmux, third)
    for size in (80, 24), (20, 4), (3, 2), (1, 1):
        tmux.resize(*size)
        tmux.press("E", "C", "m", "q", "?", "q", "/", "x", "BSpace", "Escape")
        tmux.resize(120, 30)
        tmux.wait_until(lambda screen: HELP in screen.splitlines()[-1] and "Overhead" in screen)
        wait_for_cursor(tmux, third)
    tmux.press("E", "End", "PPage", "Home")
    wait_for_cursor(tmux, "- ")


def test_no_color(tmux, browse, record):
    record()
    colour = re.compile(r"\x1b\[(\d+;)*[34][0-8]")
    browse()
    assert colour.search(tmux.screen(styles=True))
    tmux.press("q")
    tmux.wait_for_exit()
    browse(env={"NO_COLOR": "1"})
    assert not colour.search(tmux.screen(styles=True))
    wait_for_cursor(tmux, "spin")


def test_wide_characters_are_cut_by_cells(tmux, browse, perf, compile_program):
    program = compile_program("known_calls", "-O0", "-Dspin=回転回転")
    perf("record", "-N", "--no-bpf-event", "-o", "perf.data", "-e", "cpu-clock:u", program)
    line = browse("-s", "sym").splitlines()[2]
    assert line.endswith("[.] 回転回転")
    tmux.resize(line.index("回") + 5, 10)
    tmux.wait_until(lambda screen: screen.splitlines()[2].endswith("[.] 回転"))


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGABRT"])
def test_a_signal_restores_the_terminal_and_shows_the_notes(tmux, kvmprof_path, guests, name):
    # Under a shell that does not mend the terminal itself.
    line = f"ulimit -c 0; {kvmprof_path} report --vm 112 --vm nobody; echo ended by $(kill -l $?)"
    tmux.start("sh", "-c", f"{line}; stty -a | grep -o -w -e '-*icanon' | xargs echo now")
    assert "nobody" not in tmux.wait_for(HELP)
    shell = pid_of_browser(tmux)
    os.kill(int(Path(f"/proc/{shell}/task/{shell}/children").read_text()), getattr(signal, name))
    tmux.wait_for(f"ended by {name[3:]}", "now icanon", "nobody", "status=")
    check_restored(tmux)


def test_suspending_gives_the_terminal_back(tmux, browse, guests):
    browse()
    tmux.press("C-z")
    tmux.wait_for("Stopped", PROMPT)
    check_restored(tmux)
    tmux.shell("fg")
    tmux.wait_for(HELP)
    tmux.press("?")
    tmux.wait_for("zoom into the kernel")


def test_the_recording_may_come_on_stdin(tmux, kvmprof_path, perf, compile_program, tmp_path):
    piped = perf("record", "-N", "--no-bpf-event", "-o", "-", "-e", "cpu-clock:u",
                 compile_program("known_calls", "-O0"), text=False)
    (tmp_path / "piped").write_bytes(piped.stdout)
    tmux.shell(f"cat piped | {shlex.quote(str(kvmprof_path))} report -i -")
    tmux.wait_for("[.] spin", HELP)
    tmux.press("q")
    assert tmux.wait_for_exit() == 0


def test_text_where_there_can_be_no_browser(tmux, kvmprof, kvmprof_path, guests):
    report = f"{shlex.quote(str(kvmprof_path))} --no-pager report -s vm -g none"
    for number, (line, text) in enumerate([
            (f"{report} --stdio", "# Samples"), (f"{report} | cat", "# Samples"),
            (f"TERM=dumb {report}", "# Samples"), (f"TERM=no-such {report}", "# Samples"),
            (f"{report} --stats", "SAMPLE events"), (f"{report} --header-only", "# ========")]):
        tmux.shell(f"{line}; echo $? after $((100 + {number}))")
        assert text in tmux.wait_for(f"0 after {100 + number}")
    assert "--stdio" in kvmprof("report", "--tui", status=1).stderr
