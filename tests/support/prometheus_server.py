"""The real Prometheus, on a loopback port."""

import json
import re
import shutil
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from kvmlab.host import free_port

from .tool import Tool, require
from .vmms import wait_until

FLEET_PAGE = Path(__file__).resolve().parents[2] / "docs/fleet.md"


def installed(name, folder):
    require(shutil.which(name), f"{name} is not installed; run tools/setup")
    return Tool(Path(shutil.which(name)), folder)


def documented_blocks(heading, language):
    """The blocks of code under a heading of the manual's page on fleets."""
    section = re.search(rf"(?ms)^## {heading}\n(.*?)(?=^## |\Z)", FLEET_PAGE.read_text())[1]
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", section)


class Prometheus:
    def __init__(self, folder, configuration):
        (folder / "prometheus.yml").write_text(configuration)
        installed("promtool", folder)("check", "config", "prometheus.yml")
        self._authority = f"127.0.0.1:{free_port()}"
        self._program = installed("prometheus", folder)
        with (folder / "prometheus.log").open("w") as log:
            self._process = self._program.popen(
                "--config.file=prometheus.yml", "--storage.tsdb.path=data",
                f"--web.listen-address={self._authority}", stderr=log)
        wait_until(self._is_ready)

    def close(self):
        self._program.close()

    def query(self, expression):
        """Each series of the result, as its labels and its value."""
        return [(series["metric"], float(series["value"][1]))
                for series in self._api("query", query=expression)["result"]]

    def targets(self):
        return self._api("targets")["activeTargets"]

    def _is_ready(self):
        assert self._process.poll() is None, "Prometheus ended; see prometheus.log"
        try:
            return bool(self.query("vector(1)"))
        except OSError:
            return False

    def _api(self, name, **parameters):
        url = f"http://{self._authority}/api/v1/{name}?{urlencode(parameters)}"
        with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
            return json.load(response)["data"]
