"""Cgroups and namespaces, from `record` and `top` to `report` and `script`."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support.recording import finish, start_recording, wait_until

OPTIONS = ("-e", "cpu-clock:u", "-F", "1000", "--all-cgroups", "--namespaces")


@pytest.fixture
def cgroup(require):
    """A folder for the test to make, in the hierarchy that perf events go by."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = ([mount[1] for mount in mounts if mount[2] == "cgroup" and "perf_event" in mount[3]]
             + [mount[1] for mount in mounts if mount[2] == "cgroup2"])
    require(os.geteuid() == 0 and roots and os.access(roots[0], os.W_OK), "needs its own cgroups",
            optional=True)
    folder = Path(roots[0]) / f"kvmprof-test-{os.getpid()}"
    yield folder
    if folder.exists():
        folder.rmdir()


def contained(cgroup, spinner, milliseconds):
    """Shell code that spins in the cgroup and a new namespace, whose inode it writes down."""
    return (f"echo $$ > {cgroup}/cgroup.procs; exec unshare -C sh -c "
            f"'stat -Lc %d/%i /proc/self/ns/cgroup > inode; exec {spinner} {milliseconds}'")


def spinners_row(text, cgroup, folder):
    device, inode = (folder / "inode").read_text().split("/")
    return re.search(rf"% +/{cgroup.name} +{device}/{int(inode):#x} +spinner", text)


def rows(tool, *options):
    text = tool("report", "--stdio", "-s", "cgroup,cgroup_id,comm", *options).stdout
    return "\n".join(sorted(line for line in text.splitlines() if re.search("%|Overhead", line)))


@pytest.mark.parametrize("recorder", ["kvmprof", "perf"])
def test_both_tools_read_the_same(kvmprof, perf, cgroup, spinner, tmp_path, recorder):
    tool = kvmprof if recorder == "kvmprof" else perf
    tool("record", "-No", "perf.data", *OPTIONS, "sh", "-c",
         f"mkdir {cgroup}; {contained(cgroup, spinner, 40)}")
    assert spinners_row(rows(kvmprof), cgroup, tmp_path)
    perf.assert_same(rows(kvmprof), rows(perf))
    shown = ["script", "--show-cgroup-events", "--show-namespace-events", "-F",
             "comm,tid,time,ip" + ("" if perf.is_the_model else ",cgroup")]
    perf.assert_same(kvmprof(*shown).stdout, perf(*shown).stdout)


def test_what_ran_before_is_described(kvmprof, installed_perf, cgroup, spinner, tmp_path):
    cgroup.mkdir()
    waiting = kvmprof.popen("-c", contained(cgroup, spinner, 250), executable="/bin/sh",
                            stdin=subprocess.PIPE)
    waiting.stdout.readline()
    recorder = start_recording(kvmprof, "-Np", waiting.pid, *OPTIONS, "--overwrite", "-m1")
    top = kvmprof.popen("top", "--stdio", "-d", "0.1", "-p", waiting.pid, *OPTIONS, "-s",
                        "cgroup,cgroup_id,comm")
    top.stdout.readline()
    finish(waiting), finish(recorder)
    assert spinners_row(rows(installed_perf), cgroup, tmp_path)
    assert spinners_row(top.stdout.read(), cgroup, tmp_path)


def test_a_series_names_a_later_cgroup_until_it_is_gone(kvmprof, installed_perf, cgroup, spinner,
                                                        tmp_path):
    shell = kvmprof.popen("-c", f"read line; ({contained(cgroup, spinner, 40).replace('$$', '0')})"
                          " </dev/null; echo done; read line", executable="/bin/sh",
                          stdin=subprocess.PIPE)
    recorder = start_recording(kvmprof, "-Np", shell.pid, *OPTIONS, "--switch-output")

    def next_file():
        count = len(list(tmp_path.glob("perf.data.2*")))
        recorder.send_signal(signal.SIGUSR2)
        wait_until(lambda: len(list(tmp_path.glob("perf.data.2*"))) > count)
        return max(tmp_path.glob("perf.data.2*"))

    def times_named(file):
        text = installed_perf("script", "-i", file, "--show-cgroup-events").stdout
        return text.count(cgroup.name)

    cgroup.mkdir()  # by a thread that is not recorded, so the kernel says nothing
    print(file=shell.stdin, flush=True)
    assert [shell.stdout.readline(), shell.stdout.readline()] == ["ready\n", "done\n"]
    assert spinners_row(rows(installed_perf, "-i", next_file()), cgroup, tmp_path)
    cgroup.rmdir()
    assert [times_named(next_file()) for _ in range(3)] == [1, 1, 0]
    finish(shell, status=1), finish(recorder)


def test_keys_without_records(kvmprof, spinner):
    kvmprof("record", "-Ne", "cpu-clock:u", spinner, "20")
    assert re.search(r"N/A +0/0x0 +spinner", rows(kvmprof))
    assert "do not have it" in kvmprof("script", "-F", "+cgroup", status=1).stderr


def test_stat_counts_only_what_happens_in_the_cgroup(kvmprof, cgroup, compile_program):
    cgroup.mkdir()
    program = compile_program("known_counts", "-pthread")
    result = kvmprof("stat", "-x,", "-a", "-e", "faults:u,faults:u", "-G", f"{cgroup.name},", "sh",
                     "-c", f"{program} 5000; echo $$ > {cgroup}/cgroup.procs; {program} 1000")
    inside, everywhere = (line.split(",") for line in result.stderr.splitlines())
    assert inside[3] == cgroup.name and 1000 < int(inside[0]) < 2000
    assert everywhere[3] == "" and int(everywhere[0]) > 6000
