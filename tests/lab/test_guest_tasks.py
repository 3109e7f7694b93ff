"""`guest ps` against the guest's /proc, and names that must change with a guest's code."""

import re
import signal
import subprocess
from collections import Counter
from typing import NamedTuple

import pytest

from support.json_output import checked_json
from support.truth import Symbols

PLACE = 0x10000000
# By the offset of their loop; see tests/programs/changing_code.c.
REMAPPED = ["/run/first", "/run/mount/second", "anon", "/memfd:jit (deleted)",
            "/run/gone (deleted)"]
ROW = re.compile(r" *(\d+) +(\d+) +(\d+) +(\d+) +(\d+) (\S) +(.{15}) (.*)")


class Thread(NamedTuple):
    pid: int
    parent: int
    user: int
    threads: int
    state: str
    name: str


def threads_in_proc(guest):
    """By tid. The kernel shows more of some names than a task has room for."""
    text = guest.run("cat /proc/[0-9]*/task/*/status", status=None).stdout
    threads = {}
    for status in re.split(r"(?m)^(?=Name:)", text)[1:]:
        field = dict(re.findall(r"(?m)^(\w+):\t(.*)", status))
        threads[int(field["Pid"])] = Thread(
            int(field["Tgid"]), int(field["PPid"]), int(field["Uid"].split()[1]),
            int(field["Threads"]), field["State"][0], field["Name"][:15])
    return threads


def without_work(thread):
    """/proc adds to a worker's name what it last worked on."""
    if not thread.name.startswith("kworker/"):
        return thread
    return thread._replace(name=re.split("[-+]", thread.name)[0], state="")


@pytest.mark.parametrize("index", [0, 1], ids=["stock", "newer"])
def test_ps_shows_what_proc_shows(host, guests, index):
    guest = guests[index]
    guest.run("/changing_code family 'two words' & "
              "until grep -qs right /proc/$!/task/*/comm; do sleep 0.1; done")
    try:
        before = threads_in_proc(guest)
        lines = host.run(["kvmprof", "guest", "ps", "-T", guest.name]).stdout.splitlines()
        as_json = host.run(["kvmprof", "guest", "ps", "-T", "--json", guest.name]).stdout
        after = threads_in_proc(guest)
    finally:
        guest.run("killall -9 changing_code", status=None)  # the zombie may go with its parent
    assert lines[0].split() == "PID TID PPID UID THREADS STATE NAME COMMAND".split()
    shown, commands = {}, {}
    for line in lines[1:]:
        pid, tid, *numbers, state, name, command = ROW.fullmatch(line).groups()
        shown[int(tid)] = Thread(int(pid), *map(int, numbers), state, name.strip())
        commands[int(tid)] = command

    lasting = before.keys() & after.keys()
    assert len(lasting) > 30 and lasting <= shown.keys()
    assert all(thread.name.startswith(("kworker/", "busybox", "init", "rm", "cat"))
               for tid, thread in shown.items() if tid not in lasting)
    # A kernel thread may wake at any time.
    for tid in lasting:
        assert without_work(shown[tid])._replace(state="") == without_work(
            after[tid])._replace(state="")
    assert sum(shown[tid].state == after[tid].state for tid in lasting) >= len(lasting) - 5
    family = {tid: thread for tid, thread in shown.items() if thread.user == 1234}
    assert family == {tid: thread for tid, thread in after.items() if thread.user == 1234}
    assert sorted(thread.state for thread in family.values()) == list("SSSTZ")
    assert commands[min(family)] == "/changing_code family two words"
    assert commands[2] == "[kthreadd]"

    processes = {each["pid"]: each for each in checked_json(as_json, "guest_ps")["processes"]}
    assert family == {
        thread["tid"]: Thread(pid, process["ppid"], process["uid"], process["thread_count"],
                              thread["state"], thread["comm"])
        for pid, process in processes.items() if process["uid"] == 1234
        for thread in process["threads"]}
    assert processes[min(family)]["command_line"] == commands[min(family)]
    assert (processes[2]["comm"], processes[2]["command_line"]) == ("kthreadd", None)


class Sample(NamedTuple):
    comm: str
    pid: int
    tid: int
    ip: int
    file: str


@pytest.fixture(scope="module")
def recording(host, guests):
    path = host.shared / "tasks.data"
    job = host.spawn(["kvmprof", "record", "--vm=stock", "--vm=newer", "--guest-tasks", "-o", path,
                      "--", "sh", "-c", f"touch {path}.started; exec sleep 600"])
    try:
        host.run(f"until [ -e {path}.started ]; do sleep 0.2; done")
        for guest in guests:
            guest.run("mkdir /run/mount; mount -t tmpfs none /run/mount; "
                      "cp /changing_code /run/one; cp /changing_code /run/two")
        for guest in guests:
            guest.run("/changing_code remap & /changing_code relay &")
        host.run("sleep 8")
    finally:
        job.send_signal(signal.SIGINT)
        for guest in guests:
            guest.run("killall changing_code one two; umount -l /run/mount; "
                      "rm -rf /run/mount /run/one /run/two /run/first /run/gone")
        stderr = job.wait(status=None).stderr
        print(stderr)
    return path, stderr


@pytest.fixture(params=["stock", "newer"])
def samples(request, recording, kvmprof):
    script = kvmprof("script", "-i", recording[0], "--vm", request.param,
                     "-F", "comm,guest_pid,guest_tid,ip,dso").stdout
    rows = re.findall(r"(?m)^ *(.*?) +(\d+) +(\d+) +(\w+) \((.*)\)$", script)
    return [Sample(comm, int(pid), int(tid), int(ip, 16), file)
            for comm, pid, tid, ip, file in rows]


def test_guest_tasks_holds_vcpus_at_99_hz_and_takes_no_stacks(recording, perf):
    path, stderr = recording
    assert "taking guest tasks, for which each sample holds its vCPU" in stderr
    attr = perf("evlist", "-f", "-v", "-i", path).stdout
    assert "sample_freq }: 99," in attr and "CALLCHAIN" not in attr


def test_code_that_takes_anothers_place_never_gets_its_name(samples):
    seen = Counter(((sample.ip - PLACE) // 0x100, sample.file)
                   for sample in samples if PLACE <= sample.ip < PLACE + 0x1000)
    print(seen)
    right = {(kind, file) for kind, file in seen if REMAPPED[kind] in file}
    assert {kind for kind, _ in right} == set(range(len(REMAPPED)))
    # A file that is gone just after its sample stays unknown.
    assert all(file == "[unknown]" for _, file in seen.keys() - right)
    assert sum(seen[key] for key in right) >= 0.9 * seen.total()


def test_exec_and_a_reused_pid_leave_no_stale_name(samples, changing_code):
    symbols = Symbols(subprocess.check_output(["nm", changing_code], text=True))
    spinning = [(symbols.names_at(sample.ip)[0], sample) for sample in samples
                if sample.ip < PLACE and symbols.names_at(sample.ip)[0].startswith("spin_")]
    for function, sample in spinning:
        name = function.removeprefix("spin_")
        assert (sample.comm, sample.pid, sample.tid) == (name, 5000, 5000)
        assert sample.file in (f"/run/{name}", "[unknown]")
    files = [sample.file for _, sample in spinning if sample.file != "[unknown]"]
    print(len(spinning), len(files))
    assert len(files) >= 0.9 * len(spinning)
    assert sum(first != second for first, second in zip(files, files[1:])) >= 4
