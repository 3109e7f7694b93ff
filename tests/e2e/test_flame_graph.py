"""export's flame graphs, used with the mouse and the keyboard in real browsers."""

import os
import itertools
import random
import re
import shutil
from contextlib import closing
from xml.etree import ElementTree

import pytest

from support import crafted
from support.browser import (BACKSPACE, DOWN, END, ENTER, ESCAPE, HOME, LEFT, RIGHT, SHIFT, TAB, UP,
                             Chromium, Firefox)
from support.flame_page import ROW, FlamePage
from support.recording import wait_until
from support.stack_recording import StackRecording
from support.tool import Tool

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module", params=[Chromium, Firefox], ids=["chromium", "firefox"])
def browser(request, require, kvmprof_path, tmp_path_factory):
    kind, folder = request.param, tmp_path_factory.mktemp("browser")
    require(kind.is_installed(), f"needs {kind.__name__}; run tools/setup", optional=True)
    if kind is Firefox:
        Tool(kvmprof_path, folder).require_no_sanitizer("one browser is enough for sanitizers")
    with closing(kind(folder)) as running:
        yield running


@pytest.fixture
def export(kvmprof, tmp_path):
    def run(recording, *options, ending="html"):
        symbols = recording.write(tmp_path / "new.data")
        kvmprof("export", "-i", "new.data", "-o", f"graph.{ending}", *symbols, *options)
        return tmp_path / f"graph.{ending}"
    return run


@pytest.fixture
def show(browser, export):
    def run(recording, *options, fragment="", **ending):
        browser.resize(1200, 600)
        browser.open_flame_graph(export(recording, *options, **ending), fragment)
        return FlamePage(browser)
    yield run
    assert browser.errors() == []


def busy_host():
    """web has 50% of cpu-clock, db 30% and the host 20%. Only web runs in the first second."""
    return (StackRecording(["cpu-clock", "page-faults"])
            .add(["entry", "read", "copy"], 30, 0, vm="web", comm="nginx")
            .add(["entry", "write", "copy"], 15, 0.5, vm="web", comm="nginx")
            .add([], 5, 0.9, vm="web", comm="nginx")
            .add(["entry", "sync"], 30, 1.5, vm="db")
            .add(["fault"], 7, 1.5, vm="db", event="page-faults")
            .add(["ioctl", "ioctl"], 12, 1.8, comm="qemu")
            .add([], 8, 2, comm="qemu"))


def picture_frames(path):
    """The title's lines and the rectangle of each frame."""
    return [(frame[0].text.split("\n"), frame[1].attrib)
            for frame in ElementTree.parse(path).findall(f"{SVG}g/{SVG}g")]


@pytest.mark.parametrize("ending", ["html", "svg"])
def test_towers_zoom_and_search(show, browser, ending):
    page = show(busy_host(), ending=ending)
    assert browser.text("#summary") == "100 samples of cpu-clock:HG"
    assert [page.tooltip(1, x) for x in (0.49, 0.51, 0.81)] == [
        ["VM web", ["Total", "50.00%, 50 samples"]], ["VM db", ["Total", "30.00%, 30 samples"]],
        ["[host]", ["Total", "20.00%, 20 samples"]]]
    name, origin, *figures = page.tooltip(4, 0.4)
    assert (name, figures) == (
        "write", [["Total", "15.00%, 15 samples"], ["Self", "0.00%, 0 samples"]])
    assert origin.startswith("guest kernel, [guest.kernel.kallsyms")

    page.click(4, 0.4)
    assert [page.name(row, 0.99) for row in (1, 4, 5)] == ["VM web", "write", "copy"]
    page.click(1, 0.5)
    assert [page.name(4, x) for x in (0.59, 0.61)] == ["read", "write"]
    browser.press(ESCAPE)
    assert page.name(1, 0.99) == "[host]"

    plain = page.color(5, 0.2)
    assert page.search("COPY") == "Matched: 45.00%, 45 samples"
    assert page.color(5, 0.2) == page.color(5, 0.4) != plain
    assert page.search("ioctl") == "Matched: 12.00%, 12 samples"
    assert page.paste_search("/^(read|sync)$/") == "Matched: 60.00%, 60 samples"


def test_colours_are_those_of_the_legend(show, browser):
    page = show(busy_host())
    swatches = browser.evaluate("""return [...document.querySelectorAll("#legend i")]
        .map(each => each.style.backgroundColor.match(/\\d+/g).map(Number))""")
    legend = dict(zip(browser.texts("#legend span"), swatches, strict=True))

    def nearest(color):
        return min(legend, key=lambda name: sum((a - b)**2 for a, b in zip(legend[name], color)))
    assert [nearest(page.color(3, x)) for x in (0.2, 0.48, 0.85, 0.97)] == [
        "guest kernel", "guest user", "host kernel", "host user"]


def everywhere():
    """copy is innermost in 60 of 100 samples, on three machines. walk calls itself."""
    return (StackRecording()
            .add(["read", "copy"], 25, vm="web").add(["read", "copy"], 15, vm="db")
            .add(["write", "copy"], 20).add(["walk", "step", "walk", "walk"], 30, vm="db")
            .add(["walk", "step"], 6).add(["read"], 4, 1, vm="web"))


def test_inverted_view_has_one_total_across_machines(show, browser):
    page = show(everywhere())
    browser.click("#inverted")
    assert page.tooltip(1, 0.5) == [
        "copy", "guest kernel, host kernel", ["Self", "60.00%, 60 samples"]]
    assert page.tooltip(2, 0.39)[::2] == ["read", ["Self time by this path", "40.00%, 40 samples"]]
    assert [page.name(4, x) for x in (0.24, 0.26, 0.5)] == ["VM web", "VM db", "[host]"]
    assert page.search("read") == "Matched: 44.00%, 44 samples"
    assert browser.text("#count") == "2 frames"


def test_table_follows_the_view_and_leads_to_the_search(show, browser):
    page = show(everywhere())
    browser.click("#with-table")
    assert page.table() == [
        ["copy", "60.00%", "60.00%"], ["walk", "30.00%", "36.00%"], ["step", "6.00%", "36.00%"],
        ["read", "4.00%", "44.00%"], ["write", "0.00%", "20.00%"]]

    def names():
        return " ".join(row[0] for row in page.table())
    browser.click("#functions [value=total]")
    assert names() == "copy read step walk write"
    browser.press(ENTER)
    assert names() == "write walk step read copy"
    browser.press(TAB + DOWN + ENTER)
    assert browser.focused() == ("button", "walk") and len(page.table()) == 5
    assert browser.text("#found") == "Matched: 36.00%, 36 samples 4 frames"
    page.search("w")
    assert names() == "write walk"

    browser.click("#reset")
    page.click(3, 0.1)
    assert page.table() == [["walk", "30.00%", "30.00%"], ["step", "0.00%", "30.00%"]]
    browser.click("#inverted")
    page.click(1, 0.1)
    assert {row[0]: row[2] for row in page.table()} == {
        "copy": "60.00%", "read": "40.00%", "write": "20.00%"}
    browser.click("#machine option:nth-child(2)")
    page.select_time(0.5, 0.999)
    assert page.table() == [["read", "100.00%", "100.00%"]]


def test_table_agrees_with_perf(browser, kvmprof, installed_perf, spinner, tmp_path):
    installed_perf("record", "-o", "perf.data", "-e", "cpu-clock:u", "-g", spinner, "300")
    report = installed_perf("report", "--stdio", "--children", "-g", "none", "-s", "symbol").stdout
    expected = {name: [float(own), float(total)] for total, own, name
                in re.findall(r"([\d.]+)% +([\d.]+)% +\[\.\] ([a-z_]\w*) ", report)
                if float(total) > 5}
    kvmprof("export", "-o", "spinner.html")
    browser.open_flame_graph(tmp_path / "spinner.html", "#table=1")
    shown = {name: [float(share[:-1]) for share in shares]
             for name, *shares in FlamePage(browser).table()}
    assert len(expected) > 1
    for name, shares in expected.items():
        assert shown[name] == pytest.approx(shares, abs=0.011), name


def test_search_says_what_it_made_of_the_text(show, browser):
    page = show(busy_host())
    for text in ("/SYNC/i", "(?i)^SYNC", "/(?i)SYNC/", "/sync/gy", '"sync"', " sync "):
        assert page.paste_search(text) == "Matched: 30.00%, 30 samples", text
    for text in ("(?-i)SYNC", '"syn"', "host", "web", "nginx", "/^all$/"):
        assert page.paste_search(text) == "No function matches", text
    assert re.fullmatch("Invalid pattern: unterminated (group|parenthetical)",
                        page.paste_search("/(/"))
    assert page.paste_search("/a/q") == "Invalid pattern: there is no flag q"
    assert page.paste_search("a|b").endswith("a pattern goes between slashes")


def test_escape_in_the_search_box_clears_only_the_search(show, browser):
    page = show(busy_host())
    page.select_time(0, 0.6)
    page.click(4, 0.1)
    before = page.state()
    assert page.search("copy").startswith("Matched")
    browser.press(ESCAPE + ESCAPE)
    assert page.state() == before


def test_matches_under_a_pixel_are_marked_and_can_be_reached(show, browser):
    page = show(StackRecording().add(["left", "wide"], period=6 * 10**6)
                .add(["right", "wide"], period=4 * 10**6)
                .add(["left", "rare", "needle1"]).add(["right", "needle2"]))
    plain = page.color(4, 0.6008)
    page.search("needle")
    assert browser.text("#count") == "2 frames" and page.color(4, 0.6008) != plain
    assert page.next_match() == ("1 of 2 frames", "needle1")
    assert page.name(5, 0.5) == "needle1"
    assert page.next_match() == ("2 of 2 frames", "needle2")
    assert page.next_match() == ("1 of 2 frames", "needle1")
    assert page.next_match(holding=SHIFT) == ("2 of 2 frames", "needle2")
    browser.click("#next")
    assert browser.text("#count") == "1 of 2 frames"


@pytest.mark.parametrize("ending", ["html", "svg"])
def test_history_walks_through_views(show, browser, tmp_path, ending):
    page = show(busy_host(), ending=ending)
    states = [page.state()]
    for change in (lambda: page.select_time(0.6, 0.99), lambda: page.click(1, 0.1),
                   lambda: page.search("sync"), lambda: browser.press(ENTER),
                   lambda: browser.click("#inverted"), lambda: browser.click("#with-table"),
                   lambda: browser.click("#machine option:nth-child(3)"),
                   lambda: browser.click("#event option:nth-child(2)")):
        change()
        states.append(page.state())
        assert states[-1] not in states[:-1]

    def comes_to(state):
        browser.wait_for_flame_graph()
        wait_until(lambda: page.state() == state)
    browser.reload()
    comes_to(states[-1])
    (tmp_path / "other.html").write_text("<!DOCTYPE html><meta charset=utf-8>")
    browser.visit(tmp_path / "other.html")
    for state in reversed(states):
        browser.back()
        comes_to(state)
    browser.forward()
    comes_to(states[1])


def test_a_link_outlives_its_export(show, browser, export, tmp_path):
    page = show(busy_host())
    page.select_time(0.1, 0.6)
    page.click(4, 0.1)
    browser.click("#with-table")
    link = page.fragment()

    def reopen(recording):
        export(recording)
        browser.reload()
        browser.wait_for_flame_graph()
        assert page.fragment() == link and page.state()["with-table"]
        return browser.text("#notes")
    later = (StackRecording().add(["other"], 50, -0.5, vm="db")
             .add(["entry", "write", "flush"], 3, 0.5, vm="web", comm="nginx")
             .add(["entry", "read"], 9, 1, vm="web", comm="nginx").add(["idle"], 1, 3))
    assert reopen(later) == ""
    assert page.tooltip(5, 0.99)[::2] == ["flush", ["Total", "25.00%, 3 samples"]]
    assert reopen(StackRecording().add(["entry", "read"], 2, 60, vm="web", comm="nginx")) == (
        "The link's range of time is outside this profile. "
        "The zoom stops before “write”, which has no samples here.")
    assert page.name(4, 0.5) == "read"


def test_names_lose_their_folders_but_stay_apart(show, browser):
    page = show(StackRecording().add(["py::run:/srv/a/job.py"], 3, comm="kworker/0:1")
                .add(["py::run:/srv/b/job.py"], 1, comm="kworker/0:1"))
    assert [page.name(row, 0.5) for row in (2, 3)] == ["kworker/0:1", "py::run:job.py"]
    page.click(3, 0.9)
    browser.reload()
    browser.wait_for_flame_graph()
    assert page.tooltip(3, 0.1)[::2] == ["py::run:job.py", ["Total", "25.00%, 1 sample"]]


def test_a_malformed_link_does_no_harm(show, browser, tmp_path):
    page = show(busy_host(), fragment="#vm=<img src=x>&event=%ff%&range=9-1e&origin=x&match=-1"
                "&sort=__proto__&table&zoom=%09&zoom=&search=sync&constructor=1&&=")
    assert browser.text("#notes") == (
        "This profile has no event “\ufffd%”. This profile has no samples of “<img src=x>”. "
        "“9-1e” is no range of seconds. The zoom stops before “”, which has no samples here.")
    assert page.table() == [["sync", "30.00%", "30.00%"]]
    browser.visit(tmp_path / "graph.html", "#vm=db")
    wait_until(lambda: browser.text("#summary") == "30 samples of cpu-clock:HG")
    assert browser.text("#notes") == ""


def test_a_pattern_that_never_ends_is_stopped(show, browser):
    page = show(StackRecording().add([80 * "a"]).add(["other"]), fragment="#search=/(a*)*!/")
    assert page.matched() == "The pattern was stopped after 3 seconds"
    assert page.search("/^o/" + ENTER) == "Matched: 50.00%, 1 sample"
    assert browser.text("#count") == "1 of 1 frame"


@pytest.mark.parametrize("ending", ["html", "svg"])
def test_a_link_brings_its_pattern_and_its_match(show, browser, ending):
    page = show(busy_host(), fragment="#search=/^c.py/&match=2&vm=" + 10**5 * "x", ending=ending)
    assert page.matched() == "Matched: 45.00%, 45 samples"
    assert browser.text("#count") == "2 of 2 frames"
    assert browser.text("#notes") == f"This profile has no samples of “{60 * 'x'}…”."


def test_very_long_names_are_cut_but_stay_apart(show, browser):
    start = 3000 * "x"
    page = show(StackRecording().add([start + "a"], 3).add([start + "b"]), fragment="#table=1")
    assert page.name(3, 0.9) == 1000 * "x" + "…"
    assert page.search("xb") == "Matched: 25.00%, 1 sample"
    page.click(3, 0.9)
    assert len(page.fragment()) < 1000
    browser.reload()
    browser.wait_for_flame_graph()
    assert page.table() == [[1000 * "x" + "…", "25.00%", "25.00%"]]


def test_colours_follow_the_dark_scheme(show, browser):
    page = show(StackRecording().add(["wide"], period=600).add(["other"], period=600)
                .add(["rare1"], period=1).add(["rare2"], period=1))

    def brightness():
        """Of the page, and of the stub that stands for the rare frames."""
        paper = browser.evaluate(
            "return getComputedStyle(document.getElementById('page')).backgroundColor")
        return max(map(int, re.findall(r"\d+", paper))), max(page.color(3, 0.9992))
    for scheme, shades in (("dark", range(1, 100)), ("light", range(200, 256))):
        browser.prefer_scheme(scheme)
        wait_until(lambda: all(each in shades for each in brightness()))


@pytest.mark.parametrize("ending", ["html", "svg"])
def test_the_keyboard_is_enough(show, browser, ending):
    page = show(busy_host(), ending=ending)
    browser.press("/" + 2 * TAB)
    assert browser.focused() == ("slider", "Start of the range")
    browser.press(END + HOME + TAB)
    browser.press(10 * LEFT, holding=SHIFT)
    assert browser.text("#summary") == "50 samples of cpu-clock:HG from 0.000 s to 1.208 s"
    browser.press(ESCAPE + TAB)
    assert browser.focused() == ("treeitem", "all. Total 100.00%, 100 samples")

    def after(keys):
        browser.press(keys)
        return page.shown_tooltip()[0]
    assert [after(keys) for keys in (UP, RIGHT, END, HOME, 3 * UP, RIGHT, DOWN + UP)] == [
        "VM web", "VM db", "[host]", "VM web", "read", "write", "write"]
    assert re.fullmatch(r"write\. guest kernel, .*\. Total 15.00%, 15 samples\. Self 0.00%, 0 .*",
                        browser.focused()[1])
    assert browser.evaluate("return getComputedStyle(document.activeElement).outlineStyle") \
        == "solid"

    def share_of_width():
        return browser.rectangle(":focus")["width"] / browser.rectangle("#graph")["width"]
    for keys, share in (("", 0.15), (ENTER, 1), (BACKSPACE, 15 / 45), (ESCAPE, 0.15)):
        assert after(keys) == "write" and share_of_width() == pytest.approx(share, abs=0.01)
    browser.press(TAB, holding=SHIFT)
    assert browser.focused()[0] == "slider" and page.shown_tooltip() == []


def test_no_tooltip_outlives_its_frame(show, browser):
    page = show(StackRecording().add([f"level{depth}" for depth in range(100)], 3).add(["other"]))
    for change in (lambda: page.click(3, 0.5), browser.back, lambda: browser.press("/l"),
                   lambda: browser.resize(1100, 600),
                   lambda: browser.turn_wheel(*page.spot(3, 0.5), -10 * ROW)):
        page.name(4, 0.5)
        assert page.name(3, 0.5) == "level0"
        change()
        wait_until(lambda: "level0" not in page.shown_tooltip())


def test_choice_of_vm_event_and_time(show, browser):
    page = show(busy_host())
    assert browser.texts("#machine option") == ["all", "VM web", "VM db", "[host]"]
    page.select_time(0.1, 0.6)
    assert re.fullmatch(r"20 samples of cpu-clock:HG from 0\.[12]\d+ s to 1\.2\d+ s",
                        browser.text("#summary"))
    assert page.tooltip(4, 0.5)[::2] == ["write", ["Total", "75.00%, 15 samples"]]
    page.select_time(0.5, 0.5)
    browser.click("#machine option:nth-child(3)")
    assert page.tooltip(1, 0.99) == ["VM db", ["Total", "100.00%, 30 samples"]]
    browser.click("#event option:nth-child(2)")
    assert page.tooltip(3, 0.5)[::2] == ["fault", ["Total", "100.00%, 7 samples"]]


def test_canvas_follows_the_window_and_its_pixels(show, browser):
    page = show(busy_host())
    browser.resize(700, 500, pixel_ratio=2)
    wait_until(lambda: browser.evaluate("return document.getElementById('graph').width")
               == 2 * browser.rectangle("#graph")["width"] < 1400)
    assert page.name(1, 0.81) == "[host]"


def test_a_deep_graph_starts_at_its_root_and_scrolls(show, browser):
    page = show(StackRecording().add([f"level{depth}" for depth in range(100)]))
    assert page.name(0, 0.5) == "all"
    browser.evaluate("document.getElementById('scroller').scrollTop -= arguments[0]", 50 * ROW)
    # A late scroll event hides the tooltip, and a pointer that stays in place brings none back.
    places = itertools.cycle((0.4, 0.45))
    wait_until(lambda: page.tooltip(0, next(places))[:1] == ["level47"])
    page.search("level99")
    assert page.next_match() == ("1 of 1 frame", "level99")


def test_every_sample_of_many_stacks_is_kept_with_its_period(show, browser):
    chance = random.Random(1)
    names = [f"f{number}x" for number in range(300)]
    samples = [(chance.choices(names, k=chance.randint(1, 6)), chance.randint(1, 10**12))
               for _ in range(5000)]
    recording = StackRecording()
    for index, (stack, period) in enumerate(samples):
        recording.add(stack, seconds=index, period=period)
    page = show(recording)
    assert browser.text("#summary") == "5,000 samples of cpu-clock:HG"
    for name in ("f0x", "f150x", "f299x"):
        periods = [period for stack, period in samples if name in stack]
        share, count = re.findall(r"[\d.]+", page.search(name))
        assert int(count) == len(periods)
        assert float(share) == pytest.approx(
            100 * sum(periods) / sum(period for _, period in samples), abs=0.006)


@pytest.fixture
def compared(tmp_path):
    """The base has twice the samples, and its VM has another pid."""
    names = ("entry", "grown", "shrunk", "same", "gone")
    base = StackRecording().declare(*names).add([], count=0, comm="earlier")
    new = StackRecording().declare(*names)
    for name, before, after in zip(names[1:], (20, 100, 40, 40), (55, 25, 20, 0)):
        base.add(["entry", name], before, vm="web")
        new.add(["entry", name], after, vm="web")
    base.write(tmp_path / "old.data")
    return new, "--base", "old.data"


def test_base_colours_the_change_of_share(show, browser, compared):
    page = show(*compared)
    assert browser.text("#title") == "new.data compared with old.data"
    assert "20.00% of the base is in stacks that are gone" in browser.text("#summary")
    assert page.tooltip(4, 0.3)[3] == [
        "Total", "55.00%, 55 samples", "10.00%, 20 samples", "+45.00 points"]
    assert page.tooltip(3, 0.3)[2:] == [
        ["", "Now", "Base", "Change"],
        ["Total", "100.00%, 100 samples", "100.00%, 200 samples", "0.00 points"],
        ["Self", "0.00%, 0 samples", "0.00%, 0 samples", "0.00 points"]]
    redness = [red - blue for red, _, blue in (page.color(4, x) for x in (0.3, 0.7, 0.9))]
    assert redness[0] > 50 and redness[1] < -50 and abs(redness[2]) < 10
    browser.click("#base-widths")
    assert [page.name(4, x) for x in (0.49, 0.95)] == ["shrunk", "grown"]
    assert {page.name(4, x) for x in (0.6, 0.8)} == {"same", "gone"}
    browser.click("#with-table")
    browser.click("#functions [value=self-change]")
    assert page.table() == [
        ["grown", *2 * ["55.00%", "10.00%", "+45.00"]],
        ["entry", "0.00%", "0.00%", "0.00", "100.00%", "100.00%", "0.00"],
        ["same", *2 * ["20.00%", "20.00%", "0.00"]], ["gone", *2 * ["0.00%", "20.00%", "-20.00"]],
        ["shrunk", *2 * ["25.00%", "50.00%", "-25.00"]]]
    assert "base=1" in page.fragment()


def test_picture_of_a_difference(export, compared):
    frames = {lines[0]: (lines[1:], bytes.fromhex(rectangle["fill"][1:]))
              for lines, rectangle in picture_frames(export(*compared, ending="svg"))}
    figures, (red, _, blue) = frames["shrunk"]
    assert figures == ["25.00%, 25 samples", "base 50.00%, 100 samples"]
    assert blue > red + 50 and "gone" not in frames


def test_base_is_refused_or_noted_where_it_cannot_serve(kvmprof, tmp_path):
    busy_host().write(tmp_path / "perf.data")
    StackRecording().add([]).write(tmp_path / "old.data")
    assert "flame graphs" in kvmprof("export", "--base", "old.data", status=2).stderr
    assert "old.data: there are no samples of 'page-faults" in kvmprof(
        "export", "--base", "old.data", "-o", "a.html").stderr
    assert "is the recording" in kvmprof("export", "--base", "old.data", "--format", "flamegraph",
                                         "-o", "old.data", status=2).stderr
    kvmprof("export", "--base", "missing.data", "-o", "b.html", status=1)
    assert not (tmp_path / "b.html").exists()


def test_picture_needs_no_script(export, tmp_path):
    path = export(busy_host(), ending="svg")
    towers = [(lines, float(rectangle["width"])) for lines, rectangle in picture_frames(path)][:4]
    assert [lines for lines, _ in towers] == [
        ["all", "100.00%, 100 samples"], ["VM web", "50.00%, 50 samples"],
        ["VM db", "30.00%, 30 samples"], ["[host]", "20.00%, 20 samples"]]
    assert [width / towers[0][1] for _, width in towers] == pytest.approx([1, .5, .3, .2], abs=.002)
    assert ">guest kernel<" in path.read_text() and str(tmp_path) not in path.read_text()


def test_page_may_not_load_anything(show, browser, tmp_path):
    show(busy_host())
    # Not a file, since Firefox lets a local page load those whatever its policy says.
    with (tmp_path / "graph.html").open("a") as page:
        page.write('<script src="data:,window.wasLoaded=true"></script>')
    browser.reload()
    assert not browser.evaluate("return window.wasLoaded")
    wait_until(lambda: re.search("Content.Security.Policy", " ".join(browser.errors())))


@pytest.mark.parametrize("ending", ["html", "svg"])
def test_names_stay_text(show, browser, tmp_path, ending):
    name = "</script><b>;\n\"']]>&amp;\udcff é"
    shown = "</script><b>;\\x0a\"']]>&amp;\\xff é"
    function = "<img src=x onerror=f()><!--<script>]]>&lt;"
    page = show(StackRecording().add([function], vm=name, comm="<!--\n\udcc3"), ending=ending)
    expected = ["all", f"VM {shown}", "<!--\\x0a\\xc3", function]
    assert [page.name(row, 0.5) for row in range(4)] == expected
    page.click(3, 0.5)
    browser.click("#with-table")
    browser.reload()
    browser.wait_for_flame_graph()
    assert browser.text("#notes") == "" and page.table()[0][0] == function
    if ending == "svg":
        assert [lines[0] for lines, _ in picture_frames(tmp_path / "graph.svg")] == expected


def test_generated_code_keeps_its_folders_to_itself(browser, kvmprof, installed_perf, require,
                                                    tmp_path):
    require(shutil.which("node"), "needs Node.js", optional=True)
    script = tmp_path / "unshared folder/job.mjs"
    script.parent.mkdir()
    script.write_text("""function checksum(end) { while (Date.now() < end); }
        console.log(process.pid); checksum(Date.now() + 300);""")
    pid = installed_perf("record", "-o", "perf.data", "-e", "cpu-clock:u", "-g", "-N", "node",
                         "--perf-basic-prof", "--interpreted-frames-native-stack",
                         script).stdout.strip()
    try:
        assert "unshared" in kvmprof("export").stdout
        kvmprof("export", "-o", "node.svg")
    finally:
        os.remove(f"/tmp/perf-{pid}.map")
    pictured = [lines[0] for lines, _ in picture_frames(tmp_path / "node.svg")]
    assert any(re.search(r"checksum job\.mjs:1", name) for name in pictured)
    assert "unshared" not in (tmp_path / "node.svg").read_text()
    browser.open_flame_graph(tmp_path / "node.svg")
    page = FlamePage(browser)
    assert page.paste_search("checksum job.mjs").startswith("Matched")
    assert page.paste_search("unshared") == "No function matches"


@pytest.mark.parametrize("ending", ["html", "svg"])
def test_no_samples(show, browser, ending):
    show(busy_host(), "--comms", "nobody", ending=ending)
    assert browser.text("#summary") == "There are no samples."


def test_wall_clock_time_is_in_seconds_and_tells_waits_apart(browser, kvmprof, tmp_path):
    (tmp_path / "perf.data").write_bytes(crafted.running_and_waiting())
    kvmprof("export", "--wall-clock", "-o", "wall.html")
    browser.resize(1200, 600)
    browser.open_flame_graph(tmp_path / "wall.html")
    page = FlamePage(browser)
    assert browser.text("#summary") == "4.000 s of wall-clock time"
    assert page.name(2, 0.5) == "server/100"
    assert page.tooltip(3, 0.3) == ["[waiting]", "waiting", ["Total", "75.00%, 3.000 s"]]
    assert page.tooltip(4, 0.3)[1] == "waiting" and page.tooltip(3, 0.9)[1] == "host user"
    assert browser.errors() == []
