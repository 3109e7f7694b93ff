"""export's flame graphs, used with the mouse and the keyboard in a real browser."""

import random
import re
from xml.etree import ElementTree

import pytest

from support import browser as chromium
from support import crafted
from support.recording import wait_until
from support.stack_recording import StackRecording

ROW = 18
SVG = "{http://www.w3.org/2000/svg}"


class Page:
    """Places are a row, counted from the root, and a fraction of the width."""

    def __init__(self, browser):
        self.browser = browser

    def spot(self, row, fraction):
        area = self.browser.rectangle("#graph")
        hangs = self.browser.evaluate("return document.getElementById('inverted').checked")
        y = (row + 0.5) * ROW
        return (area["x"] + fraction * area["width"],
                area["y"] + (y if hangs else area["height"] - y))

    def tooltip(self, row, fraction):
        self.browser.point(*self.spot(row, fraction))
        return self.browser.texts("#tooltip div")

    def name(self, row, fraction):
        return self.tooltip(row, fraction)[0]

    def click(self, row, fraction):
        spot = self.spot(row, fraction)
        self.browser.drag(spot, spot)

    def color(self, row, fraction):
        """Of an upright graph, just above the text."""
        return self.browser.evaluate("""
            const [canvas, up, fraction] = [document.getElementById("graph"), ...arguments];
            return [...canvas.getContext("2d").getImageData(fraction * canvas.width,
                canvas.height - up * devicePixelRatio, 1, 1).data.slice(0, 3)]""",
                                     (row + 1) * ROW - 1, fraction)

    def select_time(self, start, end):
        area = self.browser.rectangle("#strip")
        self.browser.drag(*((area["x"] + x * area["width"], area["y"] + 10) for x in (start, end)))

    def search(self, text):
        self.browser.click("#reset")
        self.browser.press("/" + text)
        return self.browser.text("#matched")


@pytest.fixture(scope="module")
def browser(require, tmp_path_factory):
    require(chromium.is_installed(), "needs chromium and chromedriver", optional=True)
    running = chromium.Browser(tmp_path_factory.mktemp("browser"))
    yield running
    running.close()


@pytest.fixture
def export(kvmprof, tmp_path):
    def run(recording, *options, ending="html"):
        symbols = recording.write(tmp_path / "new.data")
        kvmprof("export", "-i", "new.data", "-o", f"graph.{ending}", *symbols, *options)
        return tmp_path / f"graph.{ending}"
    return run


@pytest.fixture
def show(browser, export):
    def run(recording, *options, **ending):
        browser.resize(1200, 600)
        browser.open_flame_graph(export(recording, *options, **ending))
        return Page(browser)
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
        ["VM web", "50.00%, 50 samples"], ["VM db", "30.00%, 30 samples"],
        ["[host]", "20.00%, 20 samples"]]
    name, origin, *figures = page.tooltip(4, 0.4)
    assert (name, figures) == ("write", ["15.00%, 15 samples", "self 0.00%, 0 samples"])
    assert origin.startswith("guest kernel, [guest.kernel.kallsyms")

    page.click(4, 0.4)
    assert [page.name(row, 0.99) for row in (1, 4, 5)] == ["VM web", "write", "copy"]
    page.click(1, 0.5)
    assert [page.name(4, x) for x in (0.59, 0.61)] == ["read", "write"]
    browser.press(chromium.ESCAPE)
    assert page.name(1, 0.99) == "[host]"

    plain = page.color(5, 0.2)
    assert page.search("COPY") == "Matched: 45.00%, 45 samples"
    assert page.color(5, 0.2) == page.color(5, 0.4) != plain
    assert page.search("ioctl") == "Matched: 12.00%, 12 samples"
    assert page.search("/^(read|sync)$/") == "Matched: 60.00%, 60 samples"
    assert page.search("/(/") == "Matched: 0.00%, 0 samples"


def test_colours_are_those_of_the_legend(show, browser):
    page = show(busy_host())
    swatches = browser.evaluate("""return [...document.querySelectorAll("#legend i")]
        .map(each => each.style.backgroundColor.match(/\\d+/g).map(Number))""")
    legend = dict(zip(browser.texts("#legend span"), swatches, strict=True))

    def nearest(color):
        return min(legend, key=lambda name: sum((a - b)**2 for a, b in zip(legend[name], color)))
    assert [nearest(page.color(3, x)) for x in (0.2, 0.48, 0.85, 0.97)] == [
        "guest kernel", "guest user", "host kernel", "host user"]


def test_inverted_view_merges_callees_within_each_machine(show, browser):
    page = show(busy_host())
    browser.click("#inverted")
    assert page.tooltip(2, 0.1)[::2] == ["copy", "45.00%, 45 samples"]
    assert [page.name(3, x) for x in (0.29, 0.31)] == ["read", "write"]
    assert [page.name(row, 0.6) for row in range(5)] == ["all", "VM db", "sync", "entry", "app"]


def test_choice_of_vm_event_and_time(show, browser):
    page = show(busy_host())
    assert browser.texts("#machine option") == ["all", "VM web", "VM db", "[host]"]
    page.select_time(0.1, 0.6)
    assert re.fullmatch(r"20 samples of cpu-clock:HG from 0\.[12]\d+ s to 1\.2\d+ s",
                        browser.text("#summary"))
    assert page.tooltip(4, 0.5)[::2] == ["write", "75.00%, 15 samples"]
    page.select_time(0.5, 0.5)
    browser.click("#machine option:nth-child(3)")
    assert page.tooltip(1, 0.99) == ["VM db", "100.00%, 30 samples"]
    browser.click("#event option:nth-child(2)")
    assert page.tooltip(3, 0.5)[::2] == ["fault", "100.00%, 7 samples"]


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
    assert page.name(0, 0.4) == "level47"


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
    assert page.tooltip(4, 0.3)[2:5] == [
        "55.00%, 55 samples", "base 10.00%, 20 samples", "+45.00 points"]
    redness = [red - blue for red, _, blue in (page.color(4, x) for x in (0.3, 0.7, 0.9))]
    assert redness[0] > 50 and redness[1] < -50 and abs(redness[2]) < 10
    browser.click("#base-widths")
    assert [page.name(4, x) for x in (0.49, 0.95)] == ["shrunk", "grown"]
    assert {page.name(4, x) for x in (0.6, 0.8)} == {"same", "gone"}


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
    (tmp_path / "other.js").write_text("window.wasLoaded = true")
    assert not browser.evaluate("""return new Promise(resolve => {
        const script = Object.assign(document.createElement("script"), {src: "other.js"});
        script.onload = script.onerror = () => resolve(window.wasLoaded);
        document.body.append(script);
    })""")
    assert "Content Security Policy" in browser.errors()[0]


@pytest.mark.parametrize("ending", ["html", "svg"])
def test_names_stay_text(show, browser, tmp_path, ending):
    name = "</script><b>;\n\"']]>&amp;\udcff é"
    shown = "</script><b>;\\x0a\"']]>&amp;\\xff é"
    function = "</title></script><i/>]]>"
    page = show(StackRecording().add([function], vm=name, comm="<!--\n\udcc3"), ending=ending)
    expected = ["all", f"VM {shown}", "<!--\\x0a\\xc3", function]
    assert [page.name(row, 0.5) for row in range(4)] == expected
    if ending == "svg":
        assert [lines[0] for lines, _ in picture_frames(tmp_path / "graph.svg")] == expected


@pytest.mark.parametrize("ending", ["html", "svg"])
def test_no_samples(show, browser, ending):
    show(busy_host(), "--comms", "nobody", ending=ending)
    assert browser.text("#summary") == "There are no samples."


def test_wall_clock_time_is_in_seconds_and_tells_waits_apart(browser, kvmprof, tmp_path):
    (tmp_path / "perf.data").write_bytes(crafted.running_and_waiting())
    kvmprof("export", "--wall-clock", "-o", "wall.html")
    browser.resize(1200, 600)
    browser.open_flame_graph(tmp_path / "wall.html")
    page = Page(browser)
    assert browser.text("#summary") == "4.000 s of wall-clock time"
    assert page.name(2, 0.5) == "server/100"
    assert page.tooltip(3, 0.3) == ["[waiting]", "waiting", "75.00%, 3.000 s"]
    assert page.tooltip(4, 0.3)[1] == "waiting" and page.tooltip(3, 0.9)[1] == "host user"
    assert browser.errors() == []
