"""Programs in containers on overlayfs, read with nothing supplied, against their sources."""

import re
import signal
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from support.containers import Container
from support.parse import report_rows, script_samples
from support.recording import build_id
from support.truth import KERNEL_HALF

GO_STACK = ["main.(*counter).spin", "main.outer", "main.main", "runtime.main", "runtime.goexit"]
# The vdso and the C library export only some of their functions.
CLOCK_STACK = re.compile(r"(\[unknown] )*(\[unknown]|__vdso_clock_gettime) clock_gettime vdso "
                         r"middle outer main \[unknown] __libc_start_main _start")
VMS = pytest.mark.parametrize("vm", ["stock", "newer"])


class Loads(NamedTuple):
    """What one guest runs, as its /proc has it."""
    go: Container
    go_pid: int
    clock: Container
    plain_pid: int
    plain_cgroup: str


def prepare_loads(guest, stack):
    """They wait at the FIFO /dev/start, since a busy guest takes long over each command."""
    guest.run("mkfifo /dev/start")
    go, clock = (
        stack.enter_context(Container(guest, name, "/image", f"echo up; : < /dev/start; {code}"))
        for name, code in (("go", "exec /go_spinner forever"),
                           ("clock", "while /unwind_cases vdso; do :; done")))
    group = f"{go.cgroup}/../of-{guest.name}"
    pid, cgroup = guest.run(
        f"mkdir -p {group}; yes < /dev/start > /dev/null & echo $! > {group}/cgroup.procs; "
        "echo $!; grep ^0:: /proc/$!/cgroup").stdout.split()
    stack.callback(guest.run, f"cd {go.cgroup}/..; echo 1 > cgroup.kill; rm /dev/start; "
                              "echo 0 > cgroup.freeze")
    go.wait_for("up")
    clock.wait_for("up")
    return Loads(go, go.first_pid(), clock, int(pid), cgroup.removeprefix("0::"))


def freeze(loads, frozen):
    loads.go.guest.run(f"echo {int(frozen)} > {loads.go.cgroup}/../cgroup.freeze")


def top_of_chosen_tasks(host, loads):
    """Each of the two filters lets another program pass beside the Go program."""
    job = host.spawn(["kvmprof", "top", "--vm", loads.go.guest.name, "--guest-tasks", "--stdio",
                      "-n", "-s", "comm,symbol", f"--guest-pid={loads.go_pid},{loads.plain_pid}",
                      f"--guest-cgroup={loads.go.id},{loads.clock.id[:12]}"])

    def wait_for(text):
        host.run(f"until [ -e {job.folder}/status ] || grep -q '{text}' {job.folder}/out; "
                 "do sleep 0.5; done")

    try:
        wait_for("kvmprof top")
        freeze(loads, False)
        wait_for("counter).spin")
    finally:
        job.send_signal(signal.SIGINT)
        loads.go.guest.run(f"echo 1 > {loads.go.cgroup}/../cgroup.kill")
    return job.wait().stdout


class Recording(NamedTuple):
    path: str
    loads: dict  # by the guest's name
    top: str


@pytest.fixture(scope="module")
def recording(host, guests):
    path = host.shared / "containers.data"
    job = host.spawn(["kvmprof", "record", "-N", "--vm=stock", "--vm=newer", "--call-graph=dwarf",
                      "-o", path, "--", "sh", "-c", f"touch {path}.started; exec sleep 600"])
    with ExitStack() as stack:
        try:
            loads = {guest.name: prepare_loads(guest, stack) for guest in guests}
            host.run(f"until [ -e {path}.started ]; do sleep 0.2; done")
            for guest in guests:
                guest.run("sleep 5 > /dev/start &")  # also for a reader that comes late
            host.run("sleep 7")
            for each in loads.values():
                freeze(each, True)
        finally:
            job.send_signal(signal.SIGINT)
            print(job.wait(status=None).stderr)
        return Recording(path, loads, top_of_chosen_tasks(host, loads["stock"]))


@pytest.fixture
def script(recording, kvmprof, tmp_path):
    # The guests have this machine's C library, which an empty --symfs hides.
    return lambda vm, *options: kvmprof("script", "-i", recording.path, "--vm", vm,
                                        f"--symfs={tmp_path}", *options).stdout


def user_frames(text):
    return [frames for sample in script_samples(text)
            if (frames := [frame for frame in sample.frames if frame.ip < KERNEL_HALF])]


@VMS
def test_cgroups_are_those_of_proc(recording, script, vm):
    loads = recording.loads[vm]

    def cgroups(*options):
        return Counter(script(vm, *options, "-F", "guest_cgroup").split())

    assert loads.plain_cgroup == f"/system.slice/of-{vm}"
    # A process runs for a moment before it is moved.
    for shown, true in ((cgroups("--guest-pid", loads.plain_pid), loads.plain_cgroup),
                        (cgroups("--guest-pid", loads.go_pid), loads.go.id[:12]),
                        (cgroups("--comms", "unwind_cases"), loads.clock.id[:12])):
        assert shown[true] >= 5 and shown.keys() <= {true, "/"}


@VMS
def test_a_stripped_go_program_has_names_and_whole_stacks(recording, script, vm):
    stacks = [frames for frames in user_frames(script(vm, "--comms", "go_spinner"))
              if frames[0].symbol == GO_STACK[0]]
    assert len(stacks) >= 5
    for frames in stacks:
        assert [frame[1:] for frame in frames] == [(name, "/go_spinner") for name in GO_STACK]


@VMS
def test_stacks_lead_from_the_vdso_through_files_on_overlayfs(script, vm):
    stacks = [" ".join(frame.symbol for frame in frames)
              for frames in user_frames(script(vm, "--comms", "unwind_cases"))
              if frames[0].dso == "[vdso]"]
    print(Counter(stacks))
    # A busy host may give up on copying a file for its first samples.
    whole = list(filter(CLOCK_STACK.fullmatch, stacks))
    assert len(whole) >= max(2, len(stacks) / 2)


def test_a_containers_file_has_its_own_path_and_build_id(recording, container_image, kvmprof):
    listed = kvmprof("buildid-list", "-i", recording.path).stdout.splitlines()
    assert f"{build_id(container_image / 'unwind_cases')} /unwind_cases" in listed


def test_no_note_sends_one_to_the_disk_for_the_vdso(recording, kvmprof):
    notes = kvmprof("report", "-i", recording.path, "--stdio", "--dsos", "[vdso]").stderr
    print(notes)
    assert not re.search(r"\[vdso].*--guest", notes)


def test_top_shows_only_the_chosen_tasks(recording):
    rows = {row.keys for row in report_rows(recording.top)}
    assert ("go_spinner", f"[u] {GO_STACK[0]}") in rows
    assert {comm for comm, _ in rows} == {"go_spinner"}
