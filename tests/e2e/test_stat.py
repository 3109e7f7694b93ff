"""`stat`: its layouts against perf's, and its counts against programs that know theirs."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support.recording import wait_until

CPU_EVENTS = "-a -e cpu-clock,bpf-output,r1234"
INTERVAL = "-I 10 --interval-count 2"


@pytest.fixture(scope="module")
def known_counts(compile_program):
    return compile_program("known_counts", "-pthread")


@pytest.fixture
def waiting(known_counts):
    """A process that touches 1000 pages at each work(), and otherwise never runs."""
    with subprocess.Popen([known_counts, "1000", "wait"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, bufsize=0) as process:
        process.work = lambda: (process.stdin.write(b"."), process.stdout.readline())
        process.work()
        # Only a task that has left its CPU shows its call, which is read(2) of descriptor 0.
        wait_until(lambda: Path(f"/proc/{process.pid}/syscall").read_text().startswith("0 0x0 ")
                   and len(os.listdir(f"/proc/{process.pid}/task")) == 1)
        yield process


@pytest.fixture
def root(require):
    require(os.geteuid() == 0, "counting whole CPUs needs root")


def shape_of(text):
    """Where everything stands, whatever the numbers are."""
    text = re.sub(r"[KMG]/sec( ?)", r"/sec\1\1", text).replace("(null)", "")
    text = re.sub(r"(?m)(?<=[,:])( \"?)?\d+|^\d+(?=[,.])", r"\g<1>0", text)
    text = re.sub(r" +\d+", lambda number: "0".rjust(len(number[0])), text)
    return re.sub(r"\d", "0", text).splitlines()


def fields_of(result):
    return [line.split(",") for line in result.stderr.splitlines() if "," in line]


def counts_of(result):
    return {fields[2]: float(fields[0]) for fields in fields_of(result)}


@pytest.mark.parametrize("style", ["", "-x,", "-j"])
@pytest.mark.parametrize("options", [
    "-e task-clock,bpf-output,r1234 true", "-e {bpf-output,r1234},duration_time true", "-n true",
    *(f"{CPU_EVENTS} {mode} {end}" for end in ("true", INTERVAL)
      for mode in ("", "-A", "--per-core", "--per-die", "--per-socket", "--per-node")),
    f"{CPU_EVENTS} {INTERVAL} --summary", "-C 0 -e bpf-output true",
    "-a -e bpf-output,r1234 -G /,/ true", "-p PID -e cs,r1234 true", "-t PID -e cs true",
    "-p PID --per-thread -e cs true", f"-p PID --per-thread -e cs {INTERVAL}"])
def test_layouts_are_those_of_perf(kvmprof, installed_perf, require, root, waiting, options, style):
    require(installed_perf.is_the_model, "the layout is that of perf 6.1", optional=True)
    require(not os.path.exists("/sys/bus/event_source/devices/cpu"),
            "a raw event stands for one that is not supported", optional=True)
    words = ["stat", *style.split(), *options.replace("PID", str(waiting.pid)).split()]
    ours, perfs = kvmprof(*words), installed_perf(*words)
    texts = ours.stderr, perfs.stderr
    if "-G" in words:
        # Both tools add this share whenever the kernel's times of running and of being enabled
        # differ, as those of a cgroup's event now and then do.
        texts = (re.sub(r"(?m)  \(\d+\.\d\d%\)$", "", text) for text in texts)
    our_shape, perfs_shape = map(shape_of, texts)
    assert ours.stdout == "" and our_shape == perfs_shape


@pytest.mark.parametrize("options", ["", "-d", "-ddd", "-d -e cs"])
def test_default_events_are_those_of_perf(kvmprof, installed_perf, require, options):
    require(installed_perf.is_the_model, "the events are those of perf 6.1", optional=True)
    ours, perfs = ([fields[2] for fields in fields_of(tool("stat", "-x,", *options.split(), "true"))
                    if fields[2]] for tool in (kvmprof, installed_perf))
    assert ours and ours == perfs[:len(ours)]  # on some CPUs, perf adds top-down events


def test_page_faults_of_a_command_and_its_children(kvmprof, known_counts):
    def faults(pages, *options):
        return counts_of(kvmprof("stat", "-x,", "-e", "faults:u", *options, "sh", "-c",
                                 f"{known_counts} {pages}; :"))["faults:u"]
    assert faults(3000) - faults(0) == pytest.approx(3000, abs=20)
    assert faults(3000, "-i") < 1000


def test_system_calls_with_filters_and_groups(kvmprof, tracefs, known_counts):
    close = "syscalls:sys_enter_close"
    result = kvmprof("stat", "-x,", "-e", close, "--filter", "fd >= 700", "-e",
                     f"{{{close},{close}}}", "--filter", "fd == 703", known_counts, 0)
    assert [fields[0] for fields in fields_of(result)] == ["10", "1", "1"]


def test_privilege_levels_add_up(kvmprof, may_sample_kernel, known_counts):
    counts = counts_of(kvmprof("stat", "-x,", "-e", "faults,faults:u,faults:k", known_counts, 1000))
    assert counts["faults"] == counts["faults:u"] + counts["faults:k"]
    only = {side: counts_of(kvmprof("stat", "-x,", "-e", "faults", side, known_counts, 1000))
            for side in ("--all-user", "--all-kernel")}
    assert only["--all-kernel"]["faults"] < 1000 < only["--all-user"]["faults"]


def test_a_plain_user_counts_user_space(kvmprof, require, known_counts):
    with open("/proc/sys/kernel/perf_event_paranoid") as level:
        require(level.read() == "2\n", "kernel.perf_event_paranoid is not 2", optional=True)
    result = kvmprof("stat", "-x,", "-e", "faults", known_counts, 1000, user="nobody")
    assert len(result.stderr.splitlines()) == 1 and counts_of(result)["faults:u"] > 1000
    for options in ("-a", "-e faults:k"):
        assert "paranoid" in kvmprof("stat", *options.split(), "true", user="nobody",
                                     status=1).stderr


def test_times(kvmprof):
    result = kvmprof("stat", "-e", "duration_time,user_time,system_time", "sleep", "0.05")
    for event, line in ("duration", "time elapsed"), ("user", "user"), ("system", "sys"):
        count = re.search(rf"(\d+|>) ns +{event}_time", result.stderr)[1].replace(">", "0")
        assert int(count) == int(re.search(rf"(\S+) seconds {line}", result.stderr)[1]
                                 .replace(".", ""))
    assert float(re.search(r"(\S+) seconds time elapsed", result.stderr)[1]) >= 0.05


def test_repeats_give_the_mean_and_its_deviation(kvmprof, known_counts, tmp_path):
    """The runs touch 1000, 2000 and 3000 pages, so the mean is off by 1000 / sqrt(3)."""
    result = kvmprof("stat", "-x,", "-r", 3, "-e", "faults:u", "--pre", "echo >> runs", "--post",
                     "printf x >> done", "sh", "-c", f"{known_counts} $(wc -l < runs)000")
    (mean, _, _, deviation, *_), = fields_of(result)
    assert 2000 < float(mean) < 2600
    assert float(mean) * float(deviation.rstrip("%")) / 100 == pytest.approx(577, abs=15)
    assert (tmp_path / "done").read_text() == "xxx"


def test_each_run_starts_with_our_own_signals_and_limits(kvmprof):
    script = "grep -E 'Sig(Blk|Ign)|open files' /proc/self/status /proc/self/limits"
    alone = kvmprof("stat", "-n", "sh", "-c", script).stdout
    assert kvmprof("stat", "-n", "-r", 2, "sh", "-c", script).stdout == 2 * alone
    assert alone == subprocess.check_output(script, shell=True, text=True)


class Controlled:
    def __init__(self, kvmprof, *options):
        for name in ("ctl", "ack"):
            os.mkfifo(kvmprof.folder / name)
        self.process = kvmprof.popen("stat", "--control", "fifo:ctl,ack", *options)
        self.commands = open(kvmprof.folder / "ctl", "wb", buffering=0)
        self.acks = open(kvmprof.folder / "ack", "rb", buffering=0)

    def tell(self, command):
        self.commands.write(command.encode() + b"\n")
        assert self.acks.read(5) == b"ack\n\0"

    def rows(self):
        lines = self.process.communicate()[1].splitlines()
        assert self.process.returncode == 0
        return [json.loads(line) for line in lines if line.startswith("{")]


@pytest.mark.parametrize("target", ["-p", "-t", "--per-thread -p"])
def test_control_of_a_running_process_that_then_ends(kvmprof, waiting, target):
    stat = Controlled(kvmprof, "-D", -1, "-j", "-e", "faults:u,minor-faults:u", *target.split(),
                      waiting.pid)
    for command in ("ping", "enable", "disable faults:u", "disable"):
        stat.tell(command)
        waiting.work()
    waiting.stdin.close()
    counts = [float(row["counter-value"]) for row in stat.rows()]
    assert counts == pytest.approx([1000, 2000], abs=30)


def test_intervals_add_up_to_their_summary(kvmprof, waiting):
    stat = Controlled(kvmprof, "-j", "-e", "faults:u", "-I", 1, "--summary", "-p", waiting.pid)
    stat.tell("ping")
    for _ in range(3):
        waiting.work()
    stat.process.send_signal(signal.SIGINT)
    *intervals, total = stat.rows()
    assert float(total["counter-value"]) == pytest.approx(3000, abs=30)
    assert float(total["counter-value"]) == sum(
        float(row["counter-value"]) for row in intervals if row["event-runtime"])


def test_a_delay_leaves_out_the_start(kvmprof, known_counts):
    result = kvmprof("stat", "-x,", "-e", "faults:u", "-D", 100000, known_counts, 1000)
    assert result.stderr == "Events disabled\n<not counted>,,faults:u,0,100.00,,\n"
    result = kvmprof("stat", "-D", 1, "--timeout", 1, "-n", "sleep", 100)
    assert result.stderr.startswith("Events disabled\nEvents enabled\n")


@pytest.mark.parametrize("words, status", [
    (["sh", "-c", "exit 3"], 3), (["-r", 2, "false"], 1), (["sh", "-c", "kill -9 $$"], 137),
    (["--timeout", 10, "sleep", 100], 0)])
def test_the_exit_status_is_the_commands(kvmprof, words, status):
    assert "seconds time elapsed" in kvmprof("stat", *words, status=status).stderr


def test_where_the_counts_go(kvmprof, tmp_path):
    line = ["-x;", "-e", "dummy:u", "echo", "own"]
    for options in ([], [], ["--append"]):
        assert kvmprof("stat", "-o", "log", *options, *line)[:2] == ("own\n", "")
    kvmprof("stat", "-o", "log", "./missing", status=1)
    assert re.fullmatch(r"(# started on .*\n\n0;;dummy:u;.*\n){2}", (tmp_path / "log").read_text())
    assert kvmprof("stat", "--log-fd", 1, *line).stdout.startswith("own\n0;;dummy:u;")
    assert kvmprof("stat", "--quiet", *line).stderr == ""
    assert re.match(r"dummy:u: 0 (\d+) \1\n", kvmprof("stat", "-v", *line).stderr)


def test_kvm_stat_counts_a_command(kvmprof):
    result = kvmprof("kvm", "stat", "-e", "faults:u", "false", status=1)
    assert "these count both: faults:u" in result.stderr and "stats for 'false'" in result.stderr
    assert "count both" not in kvmprof("kvm", "--host", "stat", "true").stderr
    assert "did you mean 'report'" in kvmprof("kvm", "stat", "reprot", status=2).stderr


@pytest.mark.parametrize("words, status, message", [
    ("-A true", 2, "-a or -C"), ("--per-thread true", 2, "-p, -t"), ("-x, -j true", 2, "-x and -j"),
    ("--table true", 2, "-r"), ("--interval-count 2 true", 2, "-I"), ("-r 2 -a", 2, "--timeout"),
    ("--vm all -a", 2, "--vm"), ("--kvm-counters exits true", 2, "--vm"),
    ("-e cs --filter x true", 2, "tracepoint"), ("-e nonesuch true", 2, "nonesuch"),
    ("record true", 2, "stat record"), ("--topdown true", 2, "metrics"),
    ("--log-fd 99 true", 1, "99"), ("--pre false true", 1, "--pre"),
    ("-p 2147483647", 1, "no process"), ("./missing", 1, "cannot run")])
def test_refusals(kvmprof, words, status, message):
    assert message in kvmprof("stat", *words.split(), status=status).stderr
