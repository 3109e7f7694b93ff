"""Tasks that wait in a lab guest, and what kvmprof and that guest say of them."""

import re
from collections import defaultdict
from contextlib import contextmanager
from typing import NamedTuple

# By role in tests/programs/waiting_tasks.c: its state, one of its kernel's functions, and its own.
KNOWN_WAITS = {"pipe": ("S", "pipe_read", ["await_message", "serve_pipe", "play_role"]),
               "futex": ("S", "futex_wait", ["await_turn", "serve_futex", "play_role"]),
               "vfork": ("D", "kernel_clone", ["await_child", "play_role"])}
_FRAME = r"(?m)^\t *([0-9a-f]+) (.*?)(?:\+0x[0-9a-f]+)? \("


def waiting_tasks_files(compile_program):
    """What a guest needs for waiting_tasks(). Only unwind tables lead through this build."""
    return {"waiting_tasks":
            compile_program("waiting_tasks", "-static", "-pthread", "-fomit-frame-pointer")}


@contextmanager
def waiting_tasks(guest, *roles):
    """Runs a thread for each role, or a crowd for a number, and gives the pid of their process."""
    threads = 1 + sum(role if isinstance(role, int) else 1 for role in roles)
    pid = int(guest.run(f"""/waiting_tasks {" ".join(map(str, roles))} > /dev/null 2>&1 &
        until grep -qx 'Threads:.{threads}' /proc/$!/status &&
            [ $(cat /proc/$!/task/*/comm | grep -c waiting_tasks) = 1 ]; do sleep 0.1; done
        echo $!""", timeout=600).stdout)
    try:
        yield pid
    finally:
        guest.run(f"kill -9 {pid}")


def task_files(guest, *names, pid="[0-9]*"):
    """By tid and name: the text of these files in /proc/PID/task/TID, read in this order."""
    paths = " ".join(f"/proc/{pid}/task/*/{name}" for name in names)
    files = defaultdict(lambda: defaultdict(str))
    text = guest.run(f"grep -sH '' {paths}", status=None).stdout
    for tid, name, line in re.findall(r"(?m)^/proc/\d+/task/(\d+)/(\w+):(.*)", text):
        files[int(tid)][name] += line + "\n"
    return files


class ShownTask(NamedTuple):
    name: str
    state: str
    meaning: str
    group_size: int
    addresses: list
    stack: list  # innermost first


def shown_tasks(text):
    """What `guest stacks` printed, by tid and in its order."""
    tasks = {}
    for count, state, meaning, body in re.findall(
            r"(?ms)^(\d+) tasks? in state (.) \((.*?)\):\n(.*?)\n$", text):
        frames = re.findall(_FRAME, body)
        for name, tids in re.findall(r"(?m)^  (.*): ([-\d ]+)$", body):
            for first, _, last in (run.partition("-") for run in tids.split()):
                tasks |= dict.fromkeys(range(int(first), int(last or first) + 1), ShownTask(
                    name, state, meaning, int(count), [int(ip, 16) for ip, _ in frames],
                    [symbol for _, symbol in frames]))
    return tasks


class Wait(NamedTuple):
    name: str
    tid: int
    state: str
    end: float
    seconds: float
    stack: list


def recorded_waits(kvmprof, path, vm, *options):
    """The samples of guest-offcpu-time."""
    text = kvmprof("script", "-i", path, "--vm", vm, "--no-inline", "--ns", *options,
                   "-F", "comm,guest_tid,guest_state,time,period,event,ip,sym,dso").stdout
    return [Wait(name, int(tid), state, float(end), int(period) / 1e9,
                 [symbol for _, symbol in re.findall(_FRAME, frames)])
            for name, tid, state, end, period, frames in re.findall(
                r"(?m)^(.*?) +(\d+) (\S) +([\d.]+): +(\d+) +guest-offcpu-time: *\n((?:\t.*\n)*)",
                text)]


def assert_is_known_wait(name, state, stack):
    expected_state, in_kernel, in_user = KNOWN_WAITS[name]
    assert state == expected_state and any(frame.startswith(in_kernel) for frame in stack), stack
    assert [frame for frame in stack if frame in in_user] == in_user, stack
