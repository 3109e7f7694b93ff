"""Headless browsers, driven by a few WebDriver commands on the loopback."""

import base64
import http.client
import json
import os
import re
import shutil
import socket
import subprocess

from .recording import wait_until

BACKSPACE, TAB, ENTER, SHIFT, ESCAPE = "\ue003", "\ue004", "\ue006", "\ue008", "\ue00c"
END, HOME, LEFT, UP, RIGHT, DOWN = "\ue010", "\ue011", "\ue012", "\ue013", "\ue014", "\ue015"


class Browser:
    """What is the same in each. Commands go by Marionette's names for them."""

    def visit(self, path, fragment=""):
        self.go_to(path.as_uri() + fragment)

    def go_to(self, url):
        self._command("Navigate", url=url)

    def open_flame_graph(self, path, fragment=""):
        self.visit(path, fragment)
        # Marionette may answer while the last page is still there, if the URL has a fragment.
        wait_until(lambda: self.evaluate("""return document.readyState === "complete"
            && decodeURIComponent(location.pathname)""") == str(path))
        self.wait_for_flame_graph()

    def wait_for_flame_graph(self):
        wait_until(lambda: self.text("#summary") != "Loading…")

    def back(self):
        self._command("Back")

    def forward(self):
        self._command("Forward")

    def reload(self):
        self._command("Refresh")

    def evaluate(self, script, *arguments):
        return self._command("ExecuteScript", script=script, args=arguments)

    def text(self, selector):
        return self.evaluate("return document.querySelector(arguments[0]).textContent", selector)

    def texts(self, selector):
        """Of the elements that can be seen."""
        return self.evaluate("""return [...document.querySelectorAll(arguments[0])]
            .filter(each => !each.closest("[hidden]")).map(each => each.textContent)""", selector)

    def rectangle(self, selector):
        return self.evaluate("""return document.querySelector(arguments[0])
            .getBoundingClientRect().toJSON()""", selector)

    def focused(self):
        """The role and the name that a screen reader is given."""
        key, = self._command("GetActiveElement").values()
        return self._command("GetComputedRole", id=key), self._command("GetComputedLabel", id=key)

    def screenshot(self):
        return base64.b64decode(self._command("TakeScreenshot", full=False))

    def click(self, selector):
        key, = self._command("FindElement", using="css selector", value=selector).values()
        self._command("ElementClick", id=key)

    def press(self, keys, holding=""):
        def actions(these, *kinds):
            return [{"type": kind, "value": key} for key in these for kind in kinds]
        self._act("key", actions(holding, "keyDown") + actions(keys, "keyDown", "keyUp")
                  + actions(holding, "keyUp"))

    def point(self, x, y):
        self._act("pointer", [_move(x, y)])

    def drag(self, start, end):
        self._act("pointer", [_move(*start), {"type": "pointerDown", "button": 0},
                              _move(*end), {"type": "pointerUp", "button": 0}])

    def turn_wheel(self, x, y, pixels):
        self._act("wheel", [{**_move(x, y), "type": "scroll", "deltaX": 0, "deltaY": pixels}])

    def _act(self, device, actions):
        self._command("PerformActions",
                      actions=[{"type": device, "id": device, "actions": actions}])


def _move(x, y):
    return {"type": "pointerMove", "x": round(x), "y": round(y), "duration": 0}


class Chromium(Browser):
    """Through chromedriver."""

    _FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
              "--disable-background-networking", "--disable-component-update",
              "--disable-dev-shm-usage", "--disable-smooth-scrolling",
              "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
              *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    _ROUTES = {
        "Navigate": "POST /url", "Back": "POST /back", "Forward": "POST /forward",
        "Refresh": "POST /refresh", "ExecuteScript": "POST /execute/sync",
        "FindElement": "POST /element", "ElementClick": "POST /element/{id}/click",
        "GetActiveElement": "GET /element/active", "PerformActions": "POST /actions",
        "GetComputedRole": "GET /element/{id}/computedrole", "TakeScreenshot": "GET /screenshot",
        "GetComputedLabel": "GET /element/{id}/computedlabel"}

    @staticmethod
    def is_installed():
        return bool(shutil.which("chromium") and shutil.which("chromedriver"))

    def __init__(self, folder):
        self._driver = subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE,
                                        text=True)
        self._port = next(int(found[1]) for line in self._driver.stdout
                          if (found := re.search(r"successfully on port (\d+)", line)))
        self._session = "/session"
        options = {"binary": shutil.which("chromium"),
                   "args": [*self._FLAGS, f"--user-data-dir={folder}"]}
        wishes = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}}
        try:
            started = self._ask("POST", "", capabilities={"alwaysMatch": wishes})
        except BaseException:
            self._driver.kill()
            raise
        self._session += "/" + started["sessionId"]

    def close(self):
        try:
            self._ask("DELETE", "")
        finally:
            self._driver.terminate()
            self._driver.communicate()

    def resize(self, width, height, pixel_ratio=1):
        self._ask("POST", "/goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride",
                  params=dict(width=width, height=height, deviceScaleFactor=pixel_ratio,
                              mobile=False))

    def prefer_scheme(self, name):
        self._ask("POST", "/goog/cdp/execute", cmd="Emulation.setEmulatedMedia",
                  params=dict(features=[dict(name="prefers-color-scheme", value=name)]))

    def errors(self):
        """Those since the last call: exceptions, refused requests and broken policies."""
        return [entry["message"] for entry in self._ask("POST", "/se/log", type="browser")]

    def _command(self, name, **parameters):
        return self._ask(*self._ROUTES[name].format(**parameters).split(), **parameters)

    def _ask(self, method, path, **body):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=120)
        connection.request(method, self._session + path,
                           json.dumps(body) if method == "POST" else None)
        response = connection.getresponse()
        value = json.load(response)["value"]
        connection.close()
        assert response.status == 200, value["message"]
        return value


class Firefox(Browser):
    """Through Marionette, which is built in: JSON, each message after its length and a colon."""

    # Marionette itself turns off updates, telemetry and the like.
    _PREFERENCES = {
        "marionette.port": 0, "network.dns.disabled": True, "network.trr.mode": 5,
        "network.proxy.type": 0, "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False, "dom.push.connection.enabled": False,
        "services.settings.server": "data:,#remote-settings-dummy/v1",
        "media.gmp-manager.updateEnabled": False, "browser.region.update.enabled": False,
        "general.smoothScroll": False, "dom.ipc.processPrelaunch.enabled": False}

    @staticmethod
    def is_installed():
        return bool(shutil.which("firefox-esr"))

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        (folder / "user.js").write_text("".join(
            f'user_pref("{name}", {json.dumps(value)});\n'
            for name, value in self._PREFERENCES.items()))
        self._process = subprocess.Popen(
            ["firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", folder],
            env=os.environ | {"HOME": str(folder), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1",
                              "MOZ_REMOTE_ALLOW_SYSTEM_ACCESS": "1"},
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            port = folder / "MarionetteActivePort"
            wait_until(lambda: port.exists() and port.read_text(), 120)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), 120) as connection:
                self._stream = connection.makefile("rwb")
            self._receive()
            self._command("NewSession")
        except BaseException:
            self._process.kill()
            raise

    def close(self):
        self._stream.close()
        self._process.terminate()
        self._process.wait()

    def resize(self, width, height, pixel_ratio=1):
        self._evaluate_in_browser("""const [width, height, ratio] = arguments;
            const tab = gBrowser.selectedBrowser;
            tab.browsingContext.overrideDPPX = ratio;
            tab.style.minWidth = tab.style.maxWidth = `${width}px`;
            tab.style.minHeight = tab.style.maxHeight = `${height}px`""",
                                  width, height, pixel_ratio)
        wait_until(lambda: self.evaluate("return [innerWidth, innerHeight]") == [width, height])

    def prefer_scheme(self, name):
        self._evaluate_in_browser(
            "gBrowser.selectedBrowser.browsingContext.prefersColorSchemeOverride = arguments[0]",
            name)

    def errors(self):
        """Those of pages since the last call."""
        return self._evaluate_in_browser("""const messages = Services.console.getMessageArray();
            Services.console.reset();
            return messages.filter(each => each instanceof Ci.nsIScriptError && each.flags === 0
                && /^(file|http):/.test(each.sourceName)).map(each => each.errorMessage)""")

    def _evaluate_in_browser(self, script, *arguments):
        self._ask("Marionette:SetContext", value="chrome")
        try:
            return self.evaluate(script, *arguments)
        finally:
            self._ask("Marionette:SetContext", value="content")

    def _command(self, name, **parameters):
        return self._ask(f"WebDriver:{name}", **parameters)

    def _ask(self, name, **parameters):
        message = json.dumps([0, 0, name, parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error["message"]
        return result.get("value") if isinstance(result, dict) else result

    def _receive(self):
        length = b""
        while (byte := self._stream.read(1)).isdigit():
            length += byte
        assert byte == b":", "Firefox has gone"
        return json.loads(self._stream.read(int(length)))
