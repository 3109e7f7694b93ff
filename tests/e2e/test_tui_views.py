"""The script, flame graph and annotation views, in a real terminal. perf gives the figures."""

import collections
import lzma
import re
import shutil

import pytest

from support.parse import script_samples
from support.tmux import Tmux
from support.tool import Tool

TIME = re.compile(r" (\d+)\.(\d{9}):")
COLOR = re.compile(r"\x1b\[(?:\d+;)*3[1-6](?:;\d+)*m")


@pytest.fixture(scope="module")
def recordings(kvmprof_path, compile_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    for name, *options in (("stacks.data", "-g"), ("flat.data", "--sample-cpu")):
        Tool(kvmprof_path, folder)("record", "-e", "cpu-clock:u", "-c", "500000", *options,
                                   "-o", name, compile_program("known_calls", "-O0"))
    return folder


@pytest.fixture
def tmux(recordings, tmp_path):
    for path in recordings.glob("*.data"):
        shutil.copy(path, tmp_path)
    with Tmux(tmp_path, width=120, height=40) as terminal:
        yield terminal


@pytest.fixture
def report(tmux, kvmprof_path):
    def start(*options, env=None):
        tmux.start(kvmprof_path, "report", "--no-children", *options, env=env)
        tmux.wait_for("Event count")
    return start


@pytest.fixture
def guests(data, tmp_path):
    """Options that read a recording of a host and its guest."""
    (tmp_path / "one.data").write_bytes(
        lzma.decompress((data / "guests/one/perf.data.xz").read_bytes()))
    return ["-i", "one.data", "--kallsyms", "/dev/null",
            "--guestkallsyms", data / "guests/one/kallsyms"]


def choose(tmux, text):
    """Picks the first item with `text` from the menu that is opening."""
    lines = tmux.wait_for(text).splitlines()
    border = next(number for number, line in enumerate(lines) if "┌" in line)
    item = next(number for number, line in enumerate(lines) if number > border and text in line)
    tmux.press("Home", *["Down"] * (item - border - 1), "Enter")


def answer(tmux, text):
    tmux.type("/" + text)
    tmux.press("Enter")


def wait_for_status(tmux, text):
    return tmux.wait_until(lambda screen: text in screen.splitlines()[-1])


def wait_for_cursor_on(tmux, pattern):
    """The line between the bars that is in reverse video."""
    def found(screen):
        bar, *lines, _ = screen.splitlines()
        # tmux names a style only where it changes, so the first line may go on in the bar's.
        goes_on = not re.search(r"\x1b\[(0|27)[;m]", bar.split("7m")[-1] + lines[0])
        return any((re.search(r"\x1b\[(\d+;)*7m", line) or (goes_on and index == 0))
                   and re.search(pattern, line) for index, line in enumerate(lines))
    tmux.wait_until(found, styles=True)


def stacks_by_perf(perf):
    return [sample.stack for sample in script_samples(perf("script", "-i", "stacks.data").stdout)]


def share(part, whole):
    return f"{100 * part / whole:.2f}%"


def width_of(name, screen):
    return len(re.search(rf"[|>*](?:\[.\] )?{name} [^|\n]*", screen)[0])


def test_flame_graph_moves_zooms_and_marks(tmux, report, perf):
    stacks = stacks_by_perf(perf)
    heavy = sum("heavy" in stack for stack in stacks)
    report("-i", "stacks.data")
    tmux.press("f")
    screen = wait_for_status(tmux, f"100.00% (self 0.00%) {len(stacks)} samples  all")
    assert width_of("heavy", screen) == pytest.approx(120 * heavy / len(stacks), abs=1)

    answer(tmux, "recurse")
    tmux.wait_for(share(sum("recurse" in stack for stack in stacks), len(stacks)) + " match")
    answer(tmux, "heavy")
    tmux.wait_for("*[.] heavy")
    # A sample in heavy's prologue has no frame for main, and so a box of its own, nearer the root.
    strays = sum("heavy" in stack and "main" not in stack for stack in stacks)
    tmux.press(*("nn" if strays else "n"))
    wait_for_status(tmux, f"{heavy - strays} samples  [.] heavy")
    tmux.press("Right")
    tmux.wait_for("*[.] heavy")
    tmux.press("Left", "Up")
    wait_for_status(tmux, "[.] main")
    tmux.press("Down", "Enter")
    assert width_of("heavy", tmux.wait_for(">[.] heavy", without="light")) == 120
    tmux.press("Escape")
    tmux.wait_for("light")
    tmux.press("Escape")
    tmux.wait_for("Event count")


def test_flame_graph_follows_the_filter_and_the_row(tmux, report, perf):
    leaves = collections.Counter(stack[0] for stack in stacks_by_perf(perf))
    report("-i", "stacks.data")
    tmux.press("m")
    choose(tmux, "Flame graph of this row")
    assert "add" not in wait_for_status(tmux, f" {leaves['spin']} samples  all")
    tmux.press("q")
    answer(tmux, "add")
    tmux.press("f")
    in_filter = sum(count for name, count in leaves.items() if "add" in name)
    assert "spin" not in wait_for_status(tmux, f" {in_filter} samples  all")


def test_flame_graph_counts_samples_without_stacks(tmux, report, perf):
    names = perf("script", "-i", "flat.data", "-F", "ip,sym").stdout.split()[1::2]
    report("-i", "flat.data", "-s", "dso")
    tmux.press("f", "Down", "Down")
    wait_for_status(tmux, f" {names.count('spin')} samples  [.] spin")


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": "1"}])
def test_flame_graph_of_a_guest_at_any_size(tmux, report, guests, env):
    tmux.resize(200, 40)
    report(*guests, env=env)
    tmux.press("f")
    tmux.wait_for("|VM 113", "|[g] chacha_permute")
    assert bool(COLOR.search(tmux.screen(styles=True))) == (not env)
    answer(tmux, "chacha_permute")
    tmux.press("n")
    wait_for_status(tmux, "489 samples  [g] chacha_permute")
    for size in ((20, 5), (2, 2), (300, 80)):
        tmux.resize(*size)
        tmux.press("Enter", "Right", "Up", "Down")
    wait_for_status(tmux, "489 samples  [g] chacha_permute")
    tmux.press("q", "q")
    assert tmux.wait_for_exit() == 0


def times_in(text):
    return [int(seconds + fraction) for seconds, fraction in TIME.findall(text)]


def open_first_sample(tmux, how):
    tmux.press("m")
    choose(tmux, "List 1 sample")
    choose(tmux, "  tid ")
    choose(tmux, how)


@pytest.mark.parametrize("scope", ["thread", "CPU"])
def test_script_view_shows_perfs_lines_around_the_sample(tmux, report, perf, scope):
    tmux.resize(250, 60)
    report("-i", "flat.data", "--samples", "1")
    open_first_sample(tmux, f"Show {scope}")
    title, *lines, _ = tmux.wait_for("Line ").splitlines()
    moment = int(title.split()[-1].replace(".", ""))
    only = ["-C", title.split()[3]] if scope == "CPU" else []
    everything = perf("script", "--ns", "-i", "flat.data", *only).stdout.splitlines()
    expected = [line for line in everything if abs(times_in(line)[0] - moment) <= 10_000_000]
    assert [line[1:].split() for line in lines if line] == [line.split() for line in expected]
    assert [times_in(line) for line in lines if line.startswith(">")] == [[moment]]
    wait_for_cursor_on(tmux, title.split()[-1])

    first = TIME.search(expected[0])[0].strip()
    answer(tmux, first)
    wait_for_status(tmux, "Line 1 of")
    answer(tmux, "nowhere")
    wait_for_status(tmux, "No line has 'nowhere'")


@pytest.mark.parametrize("how, text", [("with instructions", "insn: "),
                                       ("with source lines", "known_calls.c:")])
def test_script_view_adds_detail(tmux, report, how, text):
    tmux.resize(250, 60)
    report("-i", "flat.data", "--samples", "1")
    open_first_sample(tmux, how)
    tmux.wait_for("Line ", text)


def test_script_view_of_a_time_slice(tmux, report, perf):
    report("-i", "flat.data", "-s", "time", "--time-quantum", "5ms")
    tmux.press("m")
    choose(tmux, "Show the time slice")
    title, lines = tmux.wait_for("Line 1 of").split("\n", 1)
    start = int(title.split()[2].replace(".", ""))
    assert times_in(lines) == [time for time in
                               times_in(perf("script", "--ns", "-i", "flat.data").stdout)
                               if start <= time < start + 5_000_000]


def test_script_view_cannot_read_a_pipe_again(tmux, kvmprof, kvmprof_path, compile_program):
    piped = kvmprof("record", "-e", "cpu-clock:u", "-o", "-", compile_program("known_calls"),
                    text=False)
    (kvmprof.folder / "piped").write_bytes(piped.stdout)
    tmux.shell(f"{kvmprof_path} report --samples 1 -i <(cat piped)")
    tmux.wait_for("Event count")
    open_first_sample(tmux, "Show thread")
    tmux.wait_for("cannot be read again")


def test_annotation_goes_from_hot_to_hot(tmux, report, perf):
    words = perf("script", "-i", "flat.data", "-F", "ip,sym", "-S", "spin").stdout.split()
    counts = collections.Counter(words[::2])
    hot = sorted(counts, key=lambda address: (-counts[address], address))

    def line_of(address, figure):
        return rf" {figure} \| +[0-9a-f]*{address[-3:]}:"

    hottest = line_of(hot[0], share(counts[hot[0]], counts.total()))
    report("-i", "flat.data")
    tmux.press("a")
    tmux.wait_for(f"{counts.total()} samples in spin", "sink += i")
    wait_for_cursor_on(tmux, hottest)
    tmux.press("s", "n")
    tmux.wait_for("n percent", without="sink += i")
    for key, rank in (("Tab", 1), ("BTab", 0), ("BTab", -1), ("H", 0)):
        tmux.press(key)
        address = hot[rank % len(hot)]
        wait_for_cursor_on(tmux, line_of(address, counts[address]))


def test_annotation_says_why_there_is_no_code(tmux, report, guests):
    report(*guests, "-S", "chacha_permute")
    tmux.press("a")
    tmux.wait_for("489 samples in chacha_permute", "vmlinux")


def test_annotate_opens_the_view_on_a_terminal(tmux, kvmprof_path):
    tmux.start(kvmprof_path, "annotate", "-i", "flat.data")
    choose(tmux, " add")
    tmux.wait_for("samples in add", "sink++")
    tmux.press("q", "q")
    assert tmux.wait_for_exit() == 0
