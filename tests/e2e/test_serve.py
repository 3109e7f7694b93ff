"""`serve` on a program of the test's own: profiles, targets and pages."""

import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest

from support.exports import pprof_samples
from support.served import Served, spinning
from support.tool import Tool

PROFILE = "/debug/pprof/profile"


@pytest.fixture(scope="module")
def pprof(require, tmp_path_factory):
    require(shutil.which("go"), "Go is not installed; run tools/setup")
    go = Tool(Path(shutil.which("go")), tmp_path_factory.mktemp("go"))
    offline = {"GOPROXY": "off", "GOFLAGS": "", "GOTOOLCHAIN": "local", "TZ": "UTC"}
    yield lambda *args: go("tool", "pprof", *args, env=offline).stdout
    go.close()


@pytest.fixture(scope="module")
def busy(kvmprof_path, spinner, tmp_path_factory):
    """A server on a spinner, and that process."""
    kvmprof = Tool(kvmprof_path, tmp_path_factory.mktemp("served"))
    options = "-e", "cpu-clock", "-e", "page-faults", "-F", 499, "--label", "rack=r12"
    with spinning(spinner) as process, Served(kvmprof, "-p", process.pid, *options) as served:
        yield served, process


def raw_profile(pprof, tmp_path, reply):
    (tmp_path / "profile").write_bytes(reply.body)
    return pprof("-raw", tmp_path / "profile")


def cpu_nanoseconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])


def test_pprof_fetches_the_next_seconds_by_url(busy, pprof):
    served, process = busy
    asked, used = time.time(), cpu_nanoseconds(process.pid)
    raw = pprof("-raw", "-seconds", 1, served.url + PROFILE)
    answered, used = time.time(), cpu_nanoseconds(process.pid) - used
    assert f"PeriodType: cpu nanoseconds\nPeriod: {10**9 // 499}\n" in raw
    assert re.search(r"(?m)^Duration: 1s$", raw)
    start = datetime.fromisoformat(re.search(r"(?m)^Time: (\S+ [\d:]+)", raw)[1] + "+00:00")
    assert asked - 1 <= start.timestamp() <= answered - 1

    found = pprof_samples(raw)
    heaviest = max(found, key=lambda each: each.values["samples/count"])
    assert [line.function for line in heaviest.lines][-4:] == ["main", "work", "outer", "leaf"]
    assert heaviest.labels == {
        "vm": "[host]", "side": "host-user", "comm": "spinner", "rack": "r12"}
    assert 0 < sum(each.values["cpu/nanoseconds"] for each in found) <= min(used, 1e9) * 1.1


def test_many_scrapers_at_once_each_get_a_whole_profile(busy, pprof, tmp_path):
    served, _ = busy
    # Parca sends `seconds` once for each target of its job.
    with ThreadPoolExecutor(50) as pool:
        replies = list(pool.map(served.get, [PROFILE + "?seconds=1&seconds=1&vm=[host]"] * 50))
    assert {reply.headers["Content-Type"] for reply in replies} == {"application/octet-stream"}
    assert {reply.body[:2] for reply in replies} == {b"\x1f\x8b"}
    for reply in replies[0], replies[-1]:
        assert " leaf " in raw_profile(pprof, tmp_path, reply)


def test_another_event_is_a_profile_of_its_own(busy, pprof, tmp_path):
    raw = raw_profile(pprof, tmp_path, busy[0].get(PROFILE + "?seconds=1&event=page-faults"))
    assert re.search(r"(?m)^samples/count page-faults(:u)?/count", raw)
    assert " leaf " not in raw


@pytest.mark.parametrize("path, status, words", [
    (PROFILE + "?seconds=0", 400, "from 1 to 300"), (PROFILE + "?seconds=301", 400, "'301'"),
    (PROFILE + "?seconds=1.5", 400, "whole number"), (PROFILE + "?seconds=-1", 400, "'-1'"),
    (PROFILE + "?event=cycles", 400, "page-faults"), ("/flame?seconds=301", 400, "from 1 to 300"),
    (PROFILE + "?vm=%1b%ff", 404, r"'\x1b\xff'"), ("/flame?vm=none", 404, "'none'"),
    (PROFILE + "?vm=", 400, "no value"), ("/perf.data?vm=", 400, "no value"),
    ("/debug/pprof/heap", 404, "/targets")])
def test_a_bad_request_gets_a_sentence(busy, path, status, words):
    reply = busy[0].get(path, status)
    assert reply.headers.get_content_type() == "text/plain"
    assert words in reply.text


def test_the_host_is_a_target(busy):
    served, _ = busy
    reply = served.get("/targets")
    assert reply.headers["Content-Type"] == "application/json"
    authority = served.url.removeprefix("http://")
    assert reply.json() == [{"targets": [authority], "labels": {
        "__param_vm": "[host]", "__scheme__": "http", "vm": "[host]", "instance": authority,
        "rack": "r12"}}]


def test_the_front_page_leads_to_flame_graphs(busy):
    served, _ = busy
    links = re.findall(r'href="([^"]*)"', served.get("/").text)
    assert {"flame", "targets", "debug/pprof/profile"} <= set(links)
    assert [link for link in links if link.startswith("/") or ":" in link] == []
    pages = [served.get("/" + link) for link in links if link.startswith("flame")]
    assert [page.headers.get_content_type() for page in pages] == ["text/html"] * 2
    assert re.search(r"<title>\S+ without its VMs, the last \d+ s", pages[1].text)


def test_an_idle_profile_is_valid_and_has_the_defaults(kvmprof, spinner, pprof, tmp_path):
    with spinning(spinner, busy=False) as process, Served(kvmprof, "-p", process.pid) as served:
        raw = raw_profile(pprof, tmp_path, served.get(PROFILE + "?seconds=1"))
        served.get("/flame")
        served.stop(signal.SIGINT)
    assert f"Period: {10**9 // 19}\n" in raw
    assert re.search(r"(?m)^Samples:\nsamples/count cpu/nanoseconds\S*\nLocations", raw)


def test_a_deleted_program_has_names_and_no_file_is_written(kvmprof, spinner, pprof, tmp_path):
    program = shutil.copy(spinner, tmp_path / "upgraded")
    with spinning(program) as process:
        program.unlink()
        with Served(kvmprof, "-p", process.pid, "-F", 499, "--history", 1) as served:
            # It outlasts the history, and several epochs.
            reply = served.get(PROFILE + "?seconds=3")
    assert list(tmp_path.iterdir()) == []
    raw = raw_profile(pprof, tmp_path, reply)
    assert " leaf " in raw and re.search(r"(?m)^Duration: 3s$", raw)


def test_commands_beyond_the_limit_are_other(kvmprof, spinner, pprof, tmp_path):
    options = "-F", 499, "--max-series", 0, "--call-graph", "none"
    with spinning(spinner) as process, Served(kvmprof, "-p", process.pid, *options) as served:
        found = pprof_samples(raw_profile(pprof, tmp_path, served.get(PROFILE + "?seconds=1")))
        served.wait_for_note("--max-series")
    assert {each.labels["comm"] for each in found} == {"[other]"}
    assert {len(each.mappings) for each in found} == {1}


def test_it_waits_for_a_vm_and_ends_with_its_processes(kvmprof, spinner):
    with spinning(spinner, busy=False) as process:
        with Served(kvmprof, "-p", process.pid, "--vm", "not-here-yet") as served:
            assert "'not-here-yet'; it will be included" in served.wait_for_note("not-here-yet")
            served.get(PROFILE + "?vm=not-here-yet", 404)
            process.kill()
            served.wait_for_note("have ended")
            served.process.wait()


@pytest.mark.parametrize("option, value", [
    ("--history", "0s"), ("--history", "2d"), ("--history", ""), ("--max-memory", "10K")])
def test_a_bad_value_is_wrong_usage(kvmprof, spinner, option, value):
    with spinning(spinner, busy=False) as process:
        assert option in kvmprof("serve", "-p", process.pid, option, value, status=2).stderr
