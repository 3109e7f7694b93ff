"""A note speaks only of what the filters selected, and its share is of that."""

import lzma
import re
import shutil

import pytest

from support import crafted as c
from support.guest_recording import GuestRecording, Run
from support.tool import Tool

WEB, DB = 500, 600
FLAGS = ("-fomit-frame-pointer", "-pthread")
COMMANDS = ["report --stdio", "script", "export"]


@pytest.fixture(scope="module")
def run(installed_perf_path, compile_program, tmp_path_factory):
    perf = Tool(installed_perf_path, tmp_path_factory.mktemp("run"))
    perf("record", "-N", "-B", "--no-bpf-event", "-e", "cpu-clock:u", "-F", 2000, "--call-graph",
         "dwarf", "-o", "perf.data", compile_program("unwind_cases", *FLAGS), "spin")
    return Run(perf.folder / "perf.data")


@pytest.fixture
def notes(kvmprof, run, compile_program, tmp_path):
    """`web` runs "good" for 30 samples, then `db` "bad" for 10, whose file is another build."""
    program = compile_program("unwind_cases", *FLAGS)
    (tmp_path / "root").mkdir()
    shutil.copy(program, tmp_path / "root/good")
    shutil.copy(program, tmp_path / "root/bad")
    sample = run.samples[len(run.samples) // 2]
    recording = GuestRecording(run, web=WEB, db=DB)
    recording.map(WEB, 1, run.maps_with(program, path="/good"))
    recording.map(DB, 1, run.maps_with(program, path="/bad", build_id="ab" * 20))
    recording.run(WEB, 1, [sample] * 30, "good", 70, 70)
    recording.run(DB, 1, [sample] * 10, "bad", 80, 80)
    recording.save(tmp_path / "perf.data")
    return lambda *words: kvmprof(*" ".join(words).split(), "--guestroot=all=root").stderr


def share_of_stacks(notes):
    return [float(share) for share in re.findall(r"([\d.]+)% of the stacks end in", notes)]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("good, bad", [
    ("--comms good", "--comms bad"), ("--dsos good", "--dsos bad"), ("--vm web", "--vm db"),
    ("--pid 500", "--pid 600"), ("--tid 501", "--tid 601"), ("--owner web", "--owner db"),
    ("--guest-pid 70", "--guest-pid 80"), ("--time ,1.000029", "--time 1.000031,")])
def test_files_and_stacks(notes, command, good, bad):
    assert notes(command, good) == ""
    told = notes(command, bad)
    assert "no symbols from root/bad" in told and share_of_stacks(told) == [100]


@pytest.mark.parametrize("command", COMMANDS)
def test_without_a_filter_shares_are_of_all(notes, command):
    assert share_of_stacks(notes(command)) == [25]


@pytest.mark.parametrize("command", ["annotate --stdio", "diff perf.data perf.data"])
def test_commands_without_stacks(notes, command):
    assert "root/bad" in notes(command) and "bad" not in notes(command, "--comms good")


def test_a_file_is_told_of_if_it_may_have_the_symbol_that_is_asked_for(notes):
    told = notes("report --stdio -S spin")
    assert "no symbols from root/bad" in told and share_of_stacks(told) == []


def test_a_step_is_for_the_selected_guests(kvmprof, run, tmp_path):
    recording = GuestRecording(run, web=WEB, db=DB)
    recording.run(WEB, 1, run.samples[-1:])
    recording.sample(DB, run.samples[-1])
    recording.save(tmp_path / "perf.data")
    for command in COMMANDS:
        assert "--guest-tasks" in kvmprof(*command.split(), "--vm", "db").stderr
        assert "could not be read" in kvmprof(*command.split(), "--vm", "web").stderr


def test_another_events_files(kvmprof, tmp_path):
    (tmp_path / f"tmp/perf-{c.PID}.map").parent.mkdir()
    (tmp_path / f"tmp/perf-{c.PID}.map").write_text("nonsense\n")
    (tmp_path / "perf.data").write_bytes(
        c.start(c.event(), c.event([2], config=1)) + c.mapping(b"//anon") + c.sample()
        + c.sample(ip=1, event=2))
    for event, is_told in ("cpu-clock", True), ("task-clock", False):
        assert (".map" in kvmprof("export", "--symfs", ".", "-e", event).stderr) == is_told


@pytest.mark.parametrize("command", [*COMMANDS, "annotate --stdio"])
def test_kernels(kvmprof, data, tmp_path, command):
    """Guest 112 has its symbols without a build id, and 114 is refused them."""
    two = data / "guests/two"
    (tmp_path / "perf.data").write_bytes(lzma.decompress((two / "perf.data.xz").read_bytes()))
    shutil.copy(two / "guestmount/112/proc/kallsyms", tmp_path)

    def told(*options):
        notes = kvmprof(*command.split(), "--guestkallsyms", "kallsyms", *options,
                        status=int("annotate" in command)).stderr
        return {name for name in ("guest 112", "guest 114", "host's kernel") if name in notes}

    assert told("--side", "guest") == {"guest 112", "guest 114"}
    assert told("--side", "host-kernel") == {"host's kernel"}
    assert told("--side", "guest", "--pid", 114) == {"guest 114"}
