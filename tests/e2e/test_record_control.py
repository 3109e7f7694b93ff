"""`record --control`, against perf's own answers and a shell whose work is known."""

import os
import re
import select
import shlex
import subprocess

import pytest

from support.recording import finish

ACK = b"ack\n\0"
# For a recorded shell: its descriptors 8 and 9 are the two FIFOs.
PRELUDE = """say() { echo "$1" >&8; read -r -d '' <&9; }
work() { cp /bin/true "$1"; "./$1"; }
"""


@pytest.fixture(autouse=True)
def fifos(tmp_path):
    for name in ("ctl", "ack"):
        os.mkfifo(tmp_path / name)


def converse(tool, commands):
    """Sends each command as a writer of its own. Gives the answers, and the lines of stderr."""
    recorder = tool.popen("record", "-N", "-e", "cpu-clock:u,{task-clock:u,page-faults:u}", "-F99",
                          "-D", "-1", "--control", "fifo:ctl,ack", "--", "sleep", "600",
                          errors="replace")
    answers = []
    with open(tool.folder / "ack", "r+b", buffering=0) as ack:
        for command in commands:
            (tool.folder / "ctl").write_bytes(command)
            assert select.select([ack], [], [], 60)[0], command
            answers.append(ack.read(99))
    return answers, recorder.communicate(timeout=60)[1].splitlines()


def test_answers_are_perfs(kvmprof, perf):
    commands = [b"ping\n", b"enable\n", b"disable", b"enable cpu-clock:u\0", b"evlist\n",
                b"evlist -F\n", b"disable task-clock:u\n", b"enable none\n", b"evlist -x\n",
                b"what\n\nsnapshot\n", b"stop\n"]
    (ours, our_lines), (theirs, their_lines) = converse(kvmprof, commands), converse(perf, commands)
    assert ours == theirs == [ACK] * len(commands)
    shared = re.compile("Event|cpu-clock|task-clock|page-faults").match
    assert list(filter(shared, our_lines)) == list(filter(shared, their_lines))
    assert all(f"'{wrong}'" in "".join(our_lines) for wrong in ("none", "evlist -x", "what"))


def record_shell(kvmprof, options, script):
    line = shlex.join([str(kvmprof.path), "record", "-N", *options.split(), "--control", "fd:8,9",
                       "--", "bash", "-c", PRELUDE + script])
    finish(kvmprof.popen("-c", f"exec {line} 8<>ctl 9<>ack", executable="/bin/sh"))


def programs_by_event(perf):
    found = re.findall(r"(?m)^ *(p\d) +(\S+):", perf("script", "-F", "comm,event").stdout)
    return {f"{program} {event}" for program, event in found}


@pytest.mark.parametrize("delay, first",
                         [("-1", set()), ("0", {"p0 faults:u", "p0 minor-faults:u"})])
def test_only_what_runs_while_enabled_is_sampled(kvmprof, perf, delay, first):
    record_shell(kvmprof, f"-D {delay} -c 1 -e faults:u,minor-faults:u",
                 "work p0; say enable; work p1; say disable; work p2; say 'enable faults:u';"
                 "work p3; say enable; say 'disable faults:u'; work p4")
    assert programs_by_event(perf) == first | {"p1 faults:u", "p1 minor-faults:u", "p3 faults:u",
                                               "p4 minor-faults:u"}


def test_waits_count_only_while_enabled(kvmprof, perf, tmp_path, may_sample_kernel):
    record_shell(kvmprof, "-D -1 --off-cpu", """
        cp /bin/sleep sleeper; ./sleeper 600 &
        until [ "$(cut -d' ' -f2,3 /proc/$!/stat)" = "(sleeper) S" ]; do :; done
        for round in 1 2; do
          before=$EPOCHREALTIME; say enable; sleep 0.2; say disable
          echo $before $EPOCHREALTIME >> spans; sleep 0.4
        done
        kill $!""")
    spans = [line.split() for line in (tmp_path / "spans").read_text().splitlines()]
    text = perf("script", "-GF", "comm,period,event").stdout
    periods = re.findall(r"sleeper +(\d+) +offcpu", text)
    assert 0.4 <= sum(map(int, periods)) / 1e9 <= sum(float(to) - float(at) for at, to in spans)


def test_recording_outlasts_the_writer_of_a_descriptor(kvmprof):
    (commands, writer), (acks, answerer) = os.pipe(), os.pipe()
    recorder = kvmprof.popen("record", "-Ne", "cpu-clock:u", f"--control=fd:{commands},{answerer}",
                             "sh", "-c", "read line; exit 7", pass_fds=(commands, answerer),
                             stdin=subprocess.PIPE)
    os.write(writer, b"ping\n")
    for end in (commands, writer, answerer):
        os.close(end)
    with open(acks, "rb") as answers:
        assert answers.read(len(ACK)) == ACK
    finish(recorder, status=7)


@pytest.mark.parametrize("ends, status, cause", [
    ("fifo:none", 1, "cannot open none"), ("fifo:ctl,none", 1, "cannot open none"),
    ("fd:3", 1, "descriptor 3"), ("fd:0,3", 1, "descriptor 3"), ("ctl", 2, "fifo:CTL")])
def test_wrong_ends_start_nothing(kvmprof, tmp_path, ends, status, cause):
    assert cause in kvmprof("record", "--control", ends, "touch", "ran", status=status).stderr
    assert not {"ran", "perf.data"} & set(os.listdir(tmp_path))
