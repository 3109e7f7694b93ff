"""/metrics on a program of the test's own, as Prometheus and its promtool see it."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support.prometheus_server import Prometheus, installed
from support.served import Served, spinning
from support.tool import Tool
from support.vmms import wait_until

PROJECT = Path(__file__).resolve().parents[2]
MANUAL = (PROJECT / "docs/metrics.md").read_text()
HTTP_TIME = 'kvmprof_cpu_seconds_total{process="http"}'


@pytest.fixture(scope="module")
def served(kvmprof_path, spinner, tmp_path_factory):
    kvmprof = Tool(kvmprof_path, tmp_path_factory.mktemp("served"))
    options = "-F", 499, "--label", "rack=r12"
    with spinning(spinner) as process, Served(kvmprof, "-p", process.pid, *options) as server:
        yield server


def scrape(server, query=""):
    lines = re.findall(r"(?m)^(\w.*) (\S+)$", server.get("/metrics" + query).text)
    series = {name: float(value) for name, value in lines}
    assert len(series) == len(lines)
    return series


def scrape_until(server, condition):
    return wait_until(lambda: condition(series := scrape(server)) and series)


def fallen_counters(before, after):
    return [name for name in before if "_total" in name and after[name] < before[name]]


def http_pid(server):
    return int(Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text())


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_promtool_has_no_complaint(served, tmp_path):
    reply = served.get("/metrics")
    assert reply.headers["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
    assert "# TYPE kvmprof_samples_total counter\n" in reply.text
    assert installed("promtool", tmp_path)("check", "metrics", input=reply.text) == ("", "", 0)


def test_the_manual_has_each_metric_with_a_name_that_promtool_likes(served, tmp_path):
    """Those of VMs can be had only in the lab, so their names come from the source."""
    source = "".join(path.read_text() for path in (PROJECT / "src/serve/metrics").glob("*.cpp"))
    names = set(re.findall(r'"(kvmprof_\w+)"', source))
    assert {name.partition("{")[0] for name in scrape(served)} < names
    assert set(re.findall(r"(?m)^\| `(kvmprof_\w+)", MANUAL)) == names
    text = "".join(f"# HELP {name} Help.\n"
                   f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n{name} 0\n"
                   for name in names)
    assert installed("promtool", tmp_path)("check", "metrics", input=text) == ("", "", 0)


def test_its_own_cost_is_what_the_kernel_says(served):
    pids = {"recorder": served.pid, "http": http_pid(served)}
    before = {process: cpu_seconds(pid) for process, pid in pids.items()}
    series = scrape(served)
    for process, pid in pids.items():
        label = f'{{process="{process}"}}'
        # /proc rounds each of its two times down to a hundredth.
        assert before[process] <= series["kvmprof_cpu_seconds_total" + label] <= (
            cpu_seconds(pid) + 0.03)
        assert 0.5 < series["kvmprof_resident_memory_bytes" + label] / resident_bytes(pid) < 2
    assert series['kvmprof_cpu_seconds_total{process="probes"}'] == series["kvmprof_probes"] == 0


def test_requests_are_counted_and_a_path_makes_no_series(served):
    before = scrape(served)
    served.get("/targets")
    served.get("/flame?seconds=0", 400)
    served.get("/debug/pprof/profile?seconds=1")
    served.get("/no/such/path", 404)
    after = scrape(served)
    assert after.keys() == before.keys()
    assert {name.removeprefix("kvmprof_http_"): after[name] - before[name] for name in after
            if name.startswith("kvmprof_http_") and after[name] != before[name]} == {
        'requests_total{route="/targets"}': 1, 'requests_total{route="/flame"}': 1,
        'requests_total{route="/debug/pprof/profile"}': 1, 'requests_total{route="/metrics"}': 1,
        'responses_total{code="200"}': 3, 'responses_total{code="400"}': 1,
        'responses_total{code="404"}': 1}


def test_vm_chooses_as_for_profiles(served):
    assert scrape(served, "?vm=%5Bhost%5D").keys() == scrape(served).keys()
    assert scrape(served, "?vm=all") == {}
    assert r"'\x1b\xff'" in served.get("/metrics?vm=%1b%ff", 404).text


def test_many_scrapers_at_once_each_get_an_answer(served):
    with ThreadPoolExecutor(50) as pool:
        scrapes = list(pool.map(scrape, [served] * 50))
    assert len({each['kvmprof_http_requests_total{route="/metrics"}'] for each in scrapes}) == 50


def test_samples_of_a_stripped_program_count_as_unnamed(kvmprof, served, compile_program):
    def unnamed_share(server):
        series = scrape_until(server, lambda series: series["kvmprof_samples_total"] >= 100)
        return series["kvmprof_unnamed_samples_total"] / series["kvmprof_samples_total"]

    with spinning(compile_program("spinner", "-pthread", "-s")) as process:
        with Served(kvmprof, "-p", process.pid, "-F", 499) as stripped:
            assert unnamed_share(served) < 0.5 < unnamed_share(stripped) <= 1


def test_no_counter_falls_when_the_http_process_is_replaced(kvmprof, spinner):
    with spinning(spinner, busy=False) as process, Served(kvmprof, "-p", process.pid) as server:
        for _ in range(10):
            before = scrape(server)
        os.kill(http_pid(server), signal.SIGKILL)
        server.wait_for_note("was ended by signal 9")
        after = scrape(server)
    assert after[HTTP_TIME] > before[HTTP_TIME] > 0
    assert fallen_counters(before, after) == []


def test_prometheus_keeps_every_label_with_the_manuals_configuration(served, tmp_path):
    configuration = re.search(r"(?ms)^```yaml\n(.*?)^```", MANUAL)[1]
    authority = served.url.removeprefix("http://")
    configuration = ("global: {scrape_interval: 1s}\n"
                     + configuration.replace("127.0.0.1:9477", authority))
    with closing(Prometheus(tmp_path, configuration)) as prometheus:
        found = wait_until(lambda: prometheus.query('{__name__=~"kvmprof_.*"}'))
    assert len(found) == len(scrape(served))
    of_target = {"job": "kvmprof", "instance": authority, "vm": "[host]", "rack": "r12"}
    assert all(of_target.items() <= labels.items() for labels, _ in found)
    assert {key for labels, _ in found for key in labels} - set(of_target) == {
        "__name__", "code", "process", "route"}


def test_a_targets_label_may_not_be_one_of_a_series(kvmprof, spinner):
    with spinning(spinner, busy=False) as process:
        refused = kvmprof("serve", "--listen", "127.0.0.1:0", "-p", process.pid,
                          "--label", "reason=test", status=2)
    assert "the label 'reason'" in refused.stderr
