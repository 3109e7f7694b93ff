"""The tasks of a guest that is paused, dumped, rebooted or hung, and `top` on an idle one."""

import re
import signal
import time

import pytest

from kvmlab import Guest, emulate, fetch_kernel
from support.waits import (KNOWN_WAITS, assert_is_known_wait, recorded_waits, shown_tasks,
                           waiting_tasks, waiting_tasks_files)


@pytest.fixture(scope="module")
def guest(host, compile_program):
    guest = Guest.start(host, "web1", files=waiting_tasks_files(compile_program))
    guest.wait_until_ready()
    return guest


def assert_has_known_waits(printed):
    by_name = {task.name: task for task in shown_tasks(printed).values()}
    for name in KNOWN_WAITS:
        assert_is_known_wait(name, by_name[name].state, by_name[name].stack)
    return by_name


def test_a_paused_guest_has_all_stacks_but_the_running_one(host, guest):
    with waiting_tasks(guest, *KNOWN_WAITS, "spinner"):
        guest.qmp("stop")
        try:
            paused = assert_has_known_waits(host.run("kvmprof guest stacks web1").stdout)
        finally:
            guest.qmp("cont")
    assert [task.meaning for task in paused.values() if not task.stack] == ["running"]


def test_a_dump(kvmprof, compile_program, tmp_path):
    dump = tmp_path / "web1.core"
    with emulate(tmp_path, fetch_kernel("stock"), waiting_tasks_files(compile_program)) as guest:
        with waiting_tasks(guest, *KNOWN_WAITS, "spinner") as pid:
            guest.dump(dump)

    def stacks(*options):
        return kvmprof("guest", "stacks", "--dump", dump, *options).stdout

    dumped = assert_has_known_waits(stacks("--tasks"))
    assert sum(task.meaning == "running" for task in dumped.values()) == 1
    assert all(task.stack for task in dumped.values())
    assert "spin_on_first_cpu" in dumped["spinner"].stack
    assert stacks().startswith("vCPU 0:\n")
    for options, names in [(["--state", "D,R", "--pid", pid], {"vfork", "spinner"}),
                           (["--name", "pipe,kthreadd"], {"pipe", "kthreadd"}),
                           (["--tid", pid], {"waiting_tasks"})]:
        assert {task.name for task in shown_tasks(stacks(*options)).values()} == names


def test_top_shows_an_idle_guests_sleepers_in_each_interval(host, guest):
    row = "vfork .*wait_for_common"
    with waiting_tasks(guest, *KNOWN_WAITS):
        job = host.spawn("exec kvmprof top --vm web1 --off-cpu --guest-state D --stdio -z -d 2 "
                         "--fields period,comm,sym --sort comm,sym")
        try:
            host.run(f"until [ $(grep -c '{row}' {job.folder}/out) -ge 7 ]; do sleep 1; done")
        finally:
            job.send_signal(signal.SIGINT)
            printed = job.wait().stdout
    seconds = [int(period) / 1e9 for period in re.findall(rf"(\d+) +{row}", printed)]
    assert sum(seconds[2:7]) == pytest.approx(10, rel=0.15)


def test_waits_end_with_their_kernel(host, guest, kvmprof):
    path = host.shared / "reboot.data"
    guest.run("/waiting_tasks pipe &")
    job = host.spawn(["kvmprof", "record", "-N", "--vm=web1", "--off-cpu", "--idle-kthreads",
                      "-F", 19, "-o", path, "--", "sh", "-c", "touch began; exec sleep 600"])
    try:
        host.run("until [ -e began ]; do sleep 0.2; done; sleep 2")
        guest.reboot()
        guest.run("/waiting_tasks futex &")
        # The name of a task, after its size.
        host.run(rf"until grep -qaP '\x05\x00{{3}}futex' {path}; do sleep 2; done", timeout=300)
    finally:
        job.send_signal(signal.SIGINT)
        print(job.wait(status=None).stderr)
        guest.run("killall waiting_tasks")
    waits = recorded_waits(kvmprof, path, "web1")
    old, new = ([wait for wait in waits if (wait.name, wait.state) == (name, "S")]
                for name in ("pipe", "futex"))
    assert old[-1].end < new[0].end
    assert "pipe_read" in old[-1].stack[0] and new[-1].stack[0].startswith("futex_wait")
    assert any(wait.state == "I" and "worker_thread" in wait.stack for wait in waits)


def test_a_guest_that_spins_with_interrupts_off_after_a_panic(host, guest):
    """While it counts down to a reboot, a kernel that has panicked takes no interrupts."""
    guest.run(f"""/waiting_tasks {" ".join(KNOWN_WAITS)} &
        echo 3000 > /proc/sys/kernel/panic; (sleep 3; echo c > /proc/sysrq-trigger) &""")
    try:
        deadline = time.monotonic() + 120
        while "Rebooting in" not in (guest.folder / "console.log").read_text("latin-1"):
            assert time.monotonic() < deadline
            time.sleep(0.5)
        result = host.run("kvmprof guest stacks web1")
    finally:
        guest.stop()
    assert_has_known_waits(result.stdout)
    running, = (task for task in shown_tasks(result.stdout).values() if task.meaning == "running")
    assert {"panic", "sysrq_handle_crash", "ksys_write"} <= set(running.stack)
    assert "has panicked" in result.stderr
