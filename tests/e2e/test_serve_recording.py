"""`serve`'s route /perf.data on programs of the test's own, with perf as the judge of the files."""

import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest

from support.recording import wait_until
from support.served import Served, spinning
from support.tool import Tool


def download(served, folder, query=""):
    """The file, and the start and the seconds that its name claims."""
    reply = served.get("/perf.data" + query)
    name = reply.headers.get_filename()
    start, seconds = re.fullmatch(r".+-(\d{8}T\d{6}Z)-(\d+)s\.perf\.data", name).groups()
    (folder / name).write_bytes(reply.body)
    return folder / name, datetime.strptime(start, "%Y%m%dT%H%M%S%z").timestamp(), int(seconds)


def sample_times(tool, path):
    shown = tool("script", "-i", path, "-F", "time", "--ns").stdout
    return [float(word.rstrip(":")) for word in shown.split()]


@pytest.fixture(scope="module")
def busy(kvmprof_path, spinner, tmp_path_factory):
    """A server on a spinner, whose start has left the window of two seconds."""
    kvmprof = Tool(kvmprof_path, tmp_path_factory.mktemp("served"))
    options = "-F", 499, "--history", 2, "--label", "rack=r12"
    with spinning(spinner) as process, Served(kvmprof, "-p", process.pid, *options) as served:
        served.get("/debug/pprof/profile?seconds=3")
        yield served


def test_perf_and_kvmprof_name_the_same_samples(busy, kvmprof, perf, tmp_path):
    path, _, _ = download(busy, tmp_path)
    options = "-i", path, "-F", "comm,tid,time,ip,sym", "-G"
    ours, theirs = kvmprof("script", *options), perf("script", *options)
    in_leaf = [[line.split() for line in shown.stdout.splitlines() if line.endswith(" leaf")]
               for shown in (ours, theirs)]
    assert in_leaf[0] == in_leaf[1] and in_leaf[0][0][0] == "spinner"
    assert sample_times(kvmprof, path) == sample_times(perf, path)
    assert "out of order" not in theirs.stderr
    stacks = perf("script", "-i", path, "-F", "ip,sym").stdout
    assert re.search(r"leaf\n.* outer\n.* work\n", stacks)
    assert "rack=r12" in kvmprof("report", "-i", path, "--stdio", "--sort", "label").stdout


def test_it_has_the_seconds_before_the_request(busy, installed_perf, tmp_path):
    asked, asked_on_the_wall = time.monotonic(), time.time()
    path, start, seconds = download(busy, tmp_path, "?seconds=1")
    answered = time.monotonic()
    times = sample_times(installed_perf, path)
    assert asked - 1 <= times[0] < times[-1] <= answered
    assert asked_on_the_wall - 2 <= start <= time.time() and seconds <= 1


def test_the_hosts_kernel_has_names_where_its_symbols_are_missing(kvmprof, may_sample_kernel,
                                                                  require, tmp_path):
    unshare = Tool(Path(shutil.which("unshare")), tmp_path)

    def elsewhere(*command, status=0):
        hide = 'mount --bind /dev/null /proc/kallsyms && exec "$@"'
        return unshare("--mount", "sh", "-c", hide, "sh", *command, status=status)

    require(elsewhere("true", status=None).returncode == 0, "hiding kallsyms needs root")
    with open("/proc/kallsyms") as kallsyms:
        text = next(line for line in kallsyms if line.endswith(" schedule\n"))
    require(int(text.split()[0], 16), "the kernel hides its addresses")
    with subprocess.Popen(["dd", "if=/dev/zero", "of=/dev/null", "bs=1M"]) as reader:
        try:
            with Served(kvmprof, "-p", reader.pid, "-F", 499) as served:
                served.get("/debug/pprof/profile?seconds=1")
                path, _, _ = download(served, tmp_path)
        finally:
            reader.kill()
    report = "report", "-i", path, "--stdio", "-g", "none"
    assert "[k] vfs_read" in elsewhere(kvmprof.path, *report).stdout
    assert "host_kernel_symbols" in kvmprof("report", "-D", "-i", path).stdout
    # As an extension of an unknown kind, the symbols are skipped.
    path.write_bytes(path.read_bytes().replace(b"KVMPROF!\1\0\x18\0", b"KVMPROF!\1\0\xff\xff"))
    assert "vfs_read" not in elsewhere(kvmprof.path, *report, "--ignore-vmlinux").stdout


def test_a_crowd_gets_whole_files_or_is_told_to_come_back(busy, installed_perf, tmp_path):
    with ThreadPoolExecutor(12) as pool:
        pending = [pool.submit(busy.get, "/perf.data", None) for _ in range(12)]
        busy.get("/targets")
    replies = [each.result() for each in pending]
    assert {reply.status for reply in replies} <= {200, 503}
    assert all("too many" in reply.text for reply in replies if reply.status == 503)
    whole = [reply.body for reply in replies if reply.status == 200]
    assert len(whole) >= 4
    for body in whole[0], whole[-1]:
        (tmp_path / "crowded").write_bytes(body)
        assert sample_times(installed_perf, tmp_path / "crowded")


@pytest.mark.parametrize("query, words", [
    ("seconds=0", "from 1 to 2"), ("seconds=3", "from 1 to 2"), ("vm=web1", "with --vm")])
def test_a_bad_request_gets_a_sentence(busy, query, words):
    assert words in busy.get("/perf.data?" + query, 400).text


def test_an_ended_process_has_names_until_it_leaves_the_window(kvmprof, spinner, installed_perf,
                                                               tmp_path):
    def events():
        path, _, _ = download(served, tmp_path)
        return installed_perf("script", "-i", path, "-F", "comm,ip,sym", "-G",
                              "--show-mmap-events").stdout

    program = shutil.copy(spinner, tmp_path / "passing")
    with spinning(spinner) as lasting, spinning(program) as passing:
        pids = f"{lasting.pid},{passing.pid}"
        with Served(kvmprof, "-p", pids, "-F", 199, "--history", 3) as served:
            wait_until(lambda: re.search(r"passing .* leaf", events()))
            passing.kill()
            passing.wait()
            if "passing " in (shown := events()):
                assert re.search(r"passing .* leaf", shown)
            wait_until(lambda: "passing" not in events())
            assert re.search(r"spinner .* leaf", events())


def test_too_little_memory_shortens_it_with_a_note(kvmprof, spinner, installed_perf, tmp_path):
    def times():
        return sample_times(installed_perf, download(served, tmp_path)[0])

    options = "--call-graph", "dwarf", "-F", 199, "--max-memory", "1M", "--history", "1h"
    with spinning(spinner) as process, Served(kvmprof, "-p", process.pid, *options) as served:
        wait_until(times)
        first = times()[0]
        wait_until(lambda: times()[0] > first)
        served.wait_for_note("/perf.data has fewer seconds")


def test_an_idle_process_gives_a_file_without_samples(kvmprof, spinner, installed_perf, tmp_path):
    with spinning(spinner, busy=False) as process, Served(kvmprof, "-p", process.pid) as served:
        path, _, _ = download(served, tmp_path)
    assert sample_times(installed_perf, path) == sample_times(kvmprof, path) == []
