"""A real terminal for tests: a shell in a tmux server of its own."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time

from .tool import SANITIZER_OPTIONS, require

TIMEOUT_SECONDS = 60
PROMPT = "shell>"


class Tmux:
    """Use it in a `with` block. The shell runs in `folder`, which is also its HOME."""

    def __init__(self, folder, width=100, height=30):
        require(shutil.which("tmux"), "tmux is not installed; run tools/setup")
        # Not in `folder`: the path of a socket must be short.
        self._sockets = tempfile.TemporaryDirectory()
        self._env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LC_ALL": "C.UTF-8",
                     "DEBUGINFOD_URLS": "", **SANITIZER_OPTIONS}
        self._tmux("new-session", "-d", "-x", width, "-y", height, "-c", folder,
                   "env", f"PS1={PROMPT} ", "bash", "--norc", "--noprofile", "+o", "history")
        self.wait_for(PROMPT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._tmux("kill-server")
        self._sockets.cleanup()

    def start(self, *words, env=None):
        """Runs a command; "status=N" is on the screen once it has ended."""
        settings = [f"{name}={value}" for name, value in (env or {}).items()]
        self.shell(shlex.join(["env", *settings, *map(str, words)]))

    def shell(self, line):
        """The same for a line of shell."""
        self.type(f"clear; {line}; echo status=$?")
        self.press("Enter")

    def press(self, *keys):
        """Keys by tmux's names: "q", "Enter", "Down", "NPage", "C-z"."""
        self._tmux("send-keys", "--", *keys)

    def type(self, text):
        self._tmux("send-keys", "-l", "--", text)

    def resize(self, width, height):
        self._tmux("resize-window", "-x", width, "-y", height)

    def screen(self, styles=False):
        """With `styles`, the text has the escape sequences of its colours."""
        return self._tmux("capture-pane", "-p", *(["-e"] if styles else []))

    def state(self, name):
        """One of tmux's format variables, such as alternate_on or pane_pid."""
        return self._tmux("display-message", "-p", f"#{{{name}}}").strip()

    def wait_until(self, test, styles=False):
        """Returns the first screen that passes `test` and is no longer being drawn."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            screen = self.screen(styles)
            if test(screen) and self.screen(styles) == screen:
                return screen
            assert time.monotonic() < deadline, f"the screen stayed at:\n{screen}"
            time.sleep(0.02)

    def wait_for(self, *texts, without=None):
        """Waits until all `texts` are on the screen, and `without` is not."""
        return self.wait_until(lambda screen: all(text in screen for text in texts)
                               and (without is None or without not in screen))

    def wait_for_exit(self):
        """Returns the exit status of what start() or shell() ran."""
        pattern = re.compile(r"status=(\d+)")
        return int(pattern.search(self.wait_until(pattern.search))[1])

    def _tmux(self, *words):
        command = ["tmux", "-u", "-f", os.devnull, "-S", f"{self._sockets.name}/socket"]
        return subprocess.run([*command, *map(str, words)], env=self._env, check=True,
                              stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                              encoding="utf-8", timeout=TIMEOUT_SECONDS).stdout
