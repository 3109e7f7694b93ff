"""Uses the flame graph page as a person does."""

from .browser import ENTER
from .recording import wait_until

ROW = 18


class FlamePage:
    """Places are a row, counted from the root, and a fraction of the width."""

    def __init__(self, browser):
        self.browser = browser

    def spot(self, row, fraction):
        return self.browser.evaluate("""const [y, fraction] = arguments;
            const area = document.getElementById("graph").getBoundingClientRect();
            const hangs = document.getElementById("inverted").checked;
            return [area.x + fraction * area.width, hangs ? area.top + y : area.bottom - y]""",
                                     (row + 0.5) * ROW, fraction)

    def rows(self, selector):
        return self.browser.evaluate("""return [...document.querySelectorAll(arguments[0])]
            .filter(row => !row.closest("[hidden]")).map(row => [...row.cells].map(
                cell => (cell.querySelector("button") || cell).textContent))""", selector)

    def shown_tooltip(self):
        """Its name and origin, and then its rows of figures."""
        return self.browser.texts("#tooltip div") + self.rows("#tooltip tr")

    def tooltip(self, row, fraction):
        self.browser.point(*self.spot(row, fraction))
        return self.shown_tooltip()

    def name(self, row, fraction):
        self.browser.point(*self.spot(row, fraction))
        return self.browser.texts("#tooltip div")[0]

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
        self.browser.evaluate("document.activeElement?.blur()")
        self.browser.press("/" + text)
        return self.matched()

    def paste_search(self, text):
        """Much quicker than key by key."""
        self.browser.evaluate("""const box = document.getElementById("search");
            box.value = arguments[0];
            box.dispatchEvent(new Event("input"))""", text)
        return self.matched()

    def matched(self):
        wait_until(lambda: self.browser.text("#matched") != "Searching…")
        return self.browser.text("#matched")

    def next_match(self, holding=""):
        self.browser.press(ENTER, holding)
        return self.browser.text("#count"), self.shown_tooltip()[0]

    def table(self):
        return self.rows("#functions tbody tr")

    def fragment(self):
        return self.browser.evaluate("return location.hash")

    def state(self):
        """The controls, the figures and the picture."""
        return self.browser.evaluate("""const byId = id => document.getElementById(id);
            const pixels = new TextEncoder().encode(byId("graph").toDataURL());
            return {
                picture: pixels.reduce((hash, byte) => hash * 31 + byte | 0),
                ...Object.fromEntries([
                    ...["event", "machine", "search"].map(id => [id, byId(id).value]),
                    ...["inverted", "base-widths", "with-table"].map(id => [id, byId(id).checked]),
                    ...["summary", "found", "notes"].map(id => [id, byId(id).textContent])]),
                table: !byId("functions").hidden && byId("functions").textContent,
            }""")
