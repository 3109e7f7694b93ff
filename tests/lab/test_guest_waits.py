"""A guest's waiting tasks, against that guest's /proc and a program whose stacks are known."""

import re
import signal
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from support.exports import folded_counts
from support.json_output import checked_json
from support.truth import KERNEL_HALF, Symbols
from support.waits import (KNOWN_WAITS, assert_is_known_wait, recorded_waits, shown_tasks,
                           task_files, waiting_tasks)

CROWD = 20
# Ahead of the guests on the host's one CPU.
KVMPROF = ["nice", "-n", "-10", "kvmprof"]
BOTH = pytest.mark.parametrize("index", [0, 1], ids=["stock", "newer"])


def uptime(machine):
    return float(machine.run("cat /proc/uptime").stdout.split()[0])


@pytest.fixture(scope="module")
def sleepers(guests):
    """For each guest: their pid, and its uptime before and after they fell asleep."""
    with ExitStack() as stack:
        yield [SimpleNamespace(
            before=uptime(guest),
            pid=stack.enter_context(waiting_tasks(guest, *KNOWN_WAITS, CROWD)),
            after=uptime(guest)) for guest in guests]


def while_asleep(guest, look):
    """What `look` gives, and the files in /proc of the tasks that slept throughout."""
    before = task_files(guest, "schedstat", "stat", "stack", "wchan")
    printed = look()
    after = task_files(guest, "schedstat")
    asleep = {}
    for tid, files in before.items():
        state = files["stat"].rpartition(") ")[2][:1]
        if files["schedstat"] == after[tid]["schedstat"] and state in ("S", "D", "I"):
            asleep[tid] = SimpleNamespace(state=state, wchan=files["wchan"].strip(),
                                          stack=re.findall(r"\] (\S+)\+0x", files["stack"]))
    assert len(asleep) >= CROWD + 30
    return printed, asleep


@BOTH
def test_stacks_are_those_of_proc_and_go_on_into_user_space(host, guests, sleepers, index):
    guest = guests[index]

    def look():
        # The one hold may fall into a moment in which another task has the spinner's CPU.
        with waiting_tasks(guest, *index * ["spinner"]):
            for _ in range(5):
                shown = shown_tasks(host.run([*KVMPROF, "guest", "stacks", guest.name]).stdout)
                if all(task.stack for task in shown.values() if task.name == "spinner"):
                    break
        return shown

    shown, asleep = while_asleep(guest, look)
    kernel = Symbols(guest.kallsyms.read_text())
    scheduler = range(kernel.addresses["__sched_text_start"], kernel.addresses["__sched_text_end"])
    for tid, true in asleep.items():
        # /proc leaves out the scheduler's functions.
        frames = [ip for ip in shown[tid].addresses if ip >= KERNEL_HALF and ip not in scheduler]
        assert shown[tid].state == true.state and len(frames) == len(true.stack)
        assert all(name in kernel.names_at(ip - 1) for ip, name in zip(frames, true.stack))
        assert "schedule" not in shown[tid].stack

    by_name = {task.name: task for task in shown.values()}
    for name in KNOWN_WAITS:
        assert_is_known_wait(name, by_name[name].state, by_name[name].stack)
    assert next(iter(shown.values())).state == "D" and by_name["crowd"].group_size == CROWD
    if index == 1:
        assert by_name["spinner"].state == "R" and "spin_on_first_cpu" in by_name["spinner"].stack


@BOTH
def test_ps_shows_the_wait_channels_of_proc_and_for_how_long(host, guests, sleepers, index):
    guest, started = guests[index], sleepers[index]
    earliest = uptime(guest)
    printed, asleep = while_asleep(
        guest, lambda: host.run(["kvmprof", "guest", "ps", "-T", "--waits", guest.name]).stdout)
    latest = uptime(guest)
    heading, *rows = map(str.split, printed.splitlines())
    shown = {int(row[1]): dict(zip(heading, row)) for row in rows}
    kernel = Symbols(guest.kallsyms.read_text())
    for tid, true in asleep.items():
        row = shown[tid]
        assert row["STATE"] == true.state
        assert row["WCHAN"] == true.wchan or (
            kernel.addresses[row["WCHAN"]] == kernel.addresses[true.wchan])
    ours = [float(row["FOR"]) for row in shown.values() if int(row["PID"]) == started.pid]
    assert len(ours) == 1 + len(KNOWN_WAITS) + CROWD
    assert all(earliest - started.after - 1 <= time <= latest - started.before + 1 for time in ours)

    listed = host.run(["kvmprof", "guest", "ps", "-Tw", "--json", guest.name]).stdout
    process, = (each for each in checked_json(listed, "guest_ps")["processes"]
                if each["pid"] == started.pid)
    for thread in process["threads"]:
        assert thread["wchan"] == shown[thread["tid"]]["WCHAN"]
        assert thread["in_state_ns"] / 1e9 >= min(ours) - 1


@pytest.fixture(scope="module")
def recording(host, guests, sleepers):
    """One guest is idle. In the other a napper and two spinners share a CPU for a while."""
    path, busy = host.shared / "waits.data", guests[1]
    spawned = uptime(host)
    job = host.spawn([*KVMPROF, "record", "-N", "--vm=stock,newer", "--off-cpu", "-F", 19,
                      "--call-graph=dwarf", "--switch-output=2s", "-o", path, "--", "sh", "-c",
                      f"cat /proc/uptime > {path}-started; exec sleep 600"])
    with ExitStack() as stack:
        try:
            host.run(f"until [ -s {path}-started ]; do sleep 0.2; done")
            pid = stack.enter_context(waiting_tasks(busy, "napper", "spinner", "spinner"))
            host.run(f"sleep 3; until [ $(ls {path}.2* | wc -l) -ge 2 ]; do sleep 0.5; done")
            stopped = float(busy.run(f"kill -STOP {pid}; cat /proc/uptime").stdout.split()[0])
            accounts = task_files(busy, "comm", "stat", "schedstat", pid=pid)
            seconds = uptime(host) - float(host.run(f"cat {path}-started").stdout.split()[0])
        finally:
            job.send_signal(signal.SIGINT)
            print(job.wait(status=None).stderr)
    return SimpleNamespace(files=sorted(host.shared.glob("waits.data.2*")), seconds=seconds,
                           lifetime=uptime(host) - spawned, accounts=accounts, stopped=stopped,
                           pid=pid)


@BOTH
def test_each_file_has_the_sleepers_for_all_of_its_time(recording, guests, kvmprof, index):
    total, last_look = 0, None
    for file in recording.files:
        waits = recorded_waits(kvmprof, file, guests[index].name)
        times = {name: sum(wait.seconds for wait in waits if wait.name == name)
                 for name in (*KNOWN_WAITS, "crowd")}
        for wait in waits:
            if wait.name in KNOWN_WAITS:
                assert_is_known_wait(wait.name, wait.state, wait.stack)
            assert wait.state != "I" and wait.name != "kthreadd"
        assert [times["futex"], times["vfork"]] == pytest.approx(2 * [times["pipe"]])
        assert times["crowd"] == pytest.approx(CROWD * times["pipe"])
        looks = [wait.end for wait in waits if wait.name == "pipe"]
        # The last file may have begun after the last look.
        assert looks or file == recording.files[-1]
        if looks and last_look:
            assert times["pipe"] == pytest.approx(looks[-1] - last_look, abs=1e-6)
        total, last_look = total + times["pipe"], looks[-1] if looks else None
    # Sampling starts before the command does, by as long as the emulator takes to get there.
    print(f"{total:.1f} s of waiting; the command ran for {recording.seconds:.1f} s")
    assert recording.seconds <= total <= recording.lifetime


def test_running_and_waiting_add_up_to_a_threads_life(recording, kvmprof):
    waits = [wait for file in recording.files
             for wait in recorded_waits(kvmprof, file, "newer", "--guest-pid", recording.pid)]
    threads = {tid: files for tid, files in recording.accounts.items() if tid != recording.pid}
    assert len(threads) == 3
    # A new task is taken to be one interval old. The main thread sleeps through each.
    longest_look = max(wait.seconds for wait in waits if wait.tid == recording.pid)
    for tid, files in threads.items():
        life = recording.stopped - int(files["stat"].split()[21]) / 100
        running, runnable = (int(time) / 1e9 for time in files["schedstat"].split()[:2])
        ours = {states: sum(wait.seconds for wait in waits if wait.tid == tid
                            and wait.state in states) for states in ("R", "SD?")}
        print(files["comm"].strip(), life, running, runnable, ours)
        assert ours["R"] == pytest.approx(runnable, abs=0.2 * life + longest_look)
        assert running + sum(ours.values()) == pytest.approx(life, abs=0.2 * life + longest_look)
    assert any("take_nap" in wait.stack for wait in waits if wait.name == "napper")
    assert any("spin_on_first_cpu" in wait.stack for wait in waits if wait.state == "R")


def test_states_sort_and_filter_everywhere_and_perf_opens_the_files(recording, kvmprof, perf):
    first, second = recording.files[:2]
    blocked = "--vm=stock", "--guest-state=D"
    for command in ["report", "--stdio", "-g", "none", "-i", second], ["diff", first, second]:
        text = kvmprof(*command, *blocked, "--sort", "guest_state,comm").stdout
        assert re.search(r" D +vfork", text) and "crowd" not in text
    folded = kvmprof("export", "-i", second, *blocked, "--event", "guest-offcpu-time",
                     "--levels", "guest_state").stdout
    assert any(stack[:3] == ("stock", "D", "vfork") and "await_child" in stack
               for stack in folded_counts(folded))
    for file in recording.files:
        assert "guest-offcpu-time" in perf("evlist", "-f", "-i", file).stdout
        perf("report", "-f", "--stdio", "-i", file)
