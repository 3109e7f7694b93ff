"""Headless Chromium, driven by a few requests of the WebDriver protocol on the loopback."""

import http.client
import json
import os
import re
import shutil
import subprocess

from .recording import wait_until

ESCAPE = "\ue00c"
_FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
          "--disable-background-networking", "--disable-component-update",
          "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND",
          *(["--no-sandbox"] if os.geteuid() == 0 else [])]


def is_installed():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


class Browser:
    def __init__(self, folder):
        self._driver = subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE,
                                        text=True)
        self._port = next(int(found[1]) for line in self._driver.stdout
                          if (found := re.search(r"successfully on port (\d+)", line)))
        self._session = "/session"
        options = {"binary": shutil.which("chromium"),
                   "args": [*_FLAGS, f"--user-data-dir={folder}"]}
        wishes = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}}
        try:
            self._session += "/" + self._ask("", capabilities={"alwaysMatch": wishes})["sessionId"]
        except BaseException:
            self._driver.kill()
            raise

    def close(self):
        try:
            self._ask("", "DELETE")
        finally:
            self._driver.terminate()
            self._driver.communicate()

    def resize(self, width, height, pixel_ratio=1):
        self._ask("/goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=dict(
            width=width, height=height, deviceScaleFactor=pixel_ratio, mobile=False))

    def visit(self, path):
        self._ask("/url", url=path.as_uri())

    def open_flame_graph(self, path):
        self.visit(path)
        wait_until(lambda: self.text("#summary") != "Loading…")

    def evaluate(self, script, *arguments):
        return self._ask("/execute/sync", script=script, args=arguments)

    def text(self, selector):
        return self.evaluate("return document.querySelector(arguments[0]).textContent", selector)

    def texts(self, selector):
        """Of the elements that can be seen."""
        return self.evaluate("""return [...document.querySelectorAll(arguments[0])]
            .filter(each => !each.closest("[hidden]")).map(each => each.textContent)""", selector)

    def rectangle(self, selector):
        return self._ask(f"{self._element(selector)}/rect", "GET")

    def click(self, selector):
        self._ask(f"{self._element(selector)}/click")

    def press(self, keys):
        self._act("key", [{"type": kind, "value": key}
                          for key in keys for kind in ("keyDown", "keyUp")])

    def point(self, x, y):
        self._act("pointer", [_move(x, y)])

    def drag(self, start, end):
        self._act("pointer", [_move(*start), {"type": "pointerDown", "button": 0},
                              _move(*end), {"type": "pointerUp", "button": 0}])

    def errors(self):
        """Those since the last call: exceptions, refused requests and broken policies."""
        return [entry["message"] for entry in self._ask("/se/log", type="browser")]

    def _act(self, device, actions):
        self._ask("/actions", actions=[{"type": device, "id": device, "actions": actions}])

    def _element(self, selector):
        key, = self._ask("/element", using="css selector", value=selector).values()
        return f"/element/{key}"

    def _ask(self, path, method="POST", **body):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=120)
        connection.request(method, self._session + path,
                           json.dumps(body) if method == "POST" else None)
        response = connection.getresponse()
        value = json.load(response)["value"]
        connection.close()
        assert response.status == 200, value["message"]
        return value


def _move(x, y):
    return {"type": "pointerMove", "x": round(x), "y": round(y), "duration": 0}
