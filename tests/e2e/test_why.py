"""`why -i` on made-up recordings, whose times are known exactly."""

import json
import shlex

import pytest

from support.exits import AMD, CPUID, HLT, IO, ExitRecording

INTERRUPT = 1
EINTR = 2**32 - 4
NESTED_PAGE_FAULT = 0x400


@pytest.fixture
def made():
    made = ExitRecording(scheduling=True, all_events=True)
    made.entry(0)
    return made


@pytest.fixture
def why(kvmprof, tmp_path, made):
    return lambda *options, name="made.data", **settings: kvmprof(
        "why", "-i", made.write(tmp_path / name), *options, **settings)


def causes(why):
    text = why("--json").stdout
    assert text == json.dumps(json.loads(text), indent=2, ensure_ascii=False) + "\n"
    return json.loads(text)["causes"]


def halt(made, time, until, vcpu=0):
    made.exit(time, HLT, vcpu, vcpu)
    made.entry(until, vcpu, vcpu)


def preempt(made, time, *takers):
    made.exit(time, INTERRUPT)
    made.switch_out(time, preempted=True)
    for length, *who in takers:
        made.taken(time, *who)
        time += length
    made.switch_in(time)
    made.entry(time)


def test_causes_come_largest_first_and_small_ones_stay_out(made, why, kvmprof):
    made.resources(0, ports=[(0x3f8, 0x3ff, "serial\x1b[2J")])
    preempt(made, 10, (300, "vm", "db", 7), (100, "process", "cc1", 8), (50, "kvmprof"))
    made.exit(470, IO)
    made.port_write(470, 0x3f8)
    made.to_vmm(520)
    made.to_kvm(670)
    made.entry(670)
    made.exit(680, CPUID)
    made.entry(770)
    halt(made, 780, 1000)
    steal, exits = causes(why)
    assert steal["time_ns"] == 400_000
    assert [(taker["name"], taker["time_ns"]) for taker in steal["takers"]] == [
        ("db", 300_000), ("cc1", 100_000)]
    assert (exits["device"], exits["time_ns"], exits["vmm_ns"]) == (
        "serial\\x1b[2J", 200_000, 150_000)

    screen = why(name="it's here.data").stdout
    assert "     0    4.0%   29.0%   22.0%   45.0%" in screen
    assert "40% of the vCPUs' time\n    75.0%  the VM db (7)\n" in screen
    assert "75% in the VMM and 25% in KVM" in screen and "\x1b" not in screen
    assert "Watching took 5%" in screen and "waits of the guest's tasks were not" in screen
    commands = [line[5:] for line in screen.splitlines() if line.startswith("   $ ")]
    assert [word in kvmprof(*shlex.split(command)[1:]).stdout
            for command, word in zip(commands, ("cc1", "serial"), strict=True)] == [True, True]


def test_an_idle_guest_and_what_was_not_measured(made, why):
    halt(made, 10, 1000)
    assert "\nNothing stands out in what was measured.\n" in why().stdout
    assert json.loads(why("--json").stdout)["unmeasured"][-1] == "waits"


def test_faults_on_memory_are_apart_from_those_on_devices(made, why):
    made.exit(10, NESTED_PAGE_FAULT, isa=AMD)
    made.entry(510)
    made.exit(520, NESTED_PAGE_FAULT, isa=AMD)
    made.kick(520, 0xfe000000)
    made.entry(820)
    halt(made, 830, 1000)
    assert [(cause["kind"], cause["time_ns"]) for cause in causes(why)] == [
        ("memory", 500_000), ("exits", 300_000)]


def test_small_kinds_of_exits_add_up(made, why):
    for index in range(16):
        made.exit(50 * index, IO)
        made.port_write(50 * index, 0x7000 + index)
        made.entry(50 * index + 45)
    halt(made, 800, 1000)
    assert [(cause["reason"], cause["device"], cause["time_ns"]) for cause in causes(why)] == [
        ("IO_INSTRUCTION", None, 720_000)]


def test_a_halted_vcpu_that_its_vmm_keeps(made, why):
    made.exit(10, HLT)
    made.to_vmm(100, EINTR)
    made.to_kvm(900)
    made.entry(1000)
    assert [(cause["kind"], cause["time_ns"]) for cause in causes(why)] == [("absence", 800_000)]


def test_the_routine_of_many_vcpus_is_no_cause(made, why):
    vcpus = range(64)
    for time, step in ((0, made.entry), (0, lambda *at: made.exit(at[0], CPUID, *at[1:])),
                       (9, made.entry), (9, lambda *at: made.exit(at[0], HLT, *at[1:])),
                       (1000, made.entry)):
        for vcpu in vcpus:
            step(time, vcpu, vcpu)
    assert causes(why) == []


def test_one_busy_vcpu_among_many_matters_and_they_fit_the_screen(made, why):
    for vcpu in range(1, 64):
        made.entry(0, vcpu, vcpu)
    for vcpu in range(63):
        made.exit(1, HLT, vcpu, vcpu)
    made.exit(999, HLT, 63, 63)
    for vcpu in range(64):
        made.entry(1000, vcpu, vcpu)
    assert [cause["kind"] for cause in causes(why)] == ["code"]
    lines = why().stdout.splitlines()
    assert len(lines) <= 24 and lines[3].split()[:2] == ["63", "99.9%"]
    assert lines[10].split()[:4] == ["others", "0.1%", "0.0%", "99.9%"]


@pytest.mark.parametrize("words, status, message", [
    ([], 2, "name one VM"), (["a", "b"], 2, "name one VM"),
    (["-i", "made.data", "-d", "3"], 2, "-i records nothing"),
    (["-i", "-"], 2, "must be a file"), (["web1", "-o", "/dev/null"], 2, "must be a file"),
    (["web1", "--time", "1,2"], 2, "needs -i"),
    (["-i", "made.data", "--time", "5,6"], 1, "nothing of 100 in the times"),
    (["web1", "-d", "0.1"], 2, "from 1 to 600"), (["no-such-vm"], 1, "VM"),
    (["-i", "made.data", "db"], 1, "no VM matches 'db'; the recording has 100")])
def test_refusals(made, kvmprof, tmp_path, words, status, message):
    halt(made, 10, 1000)
    made.write(tmp_path / "made.data")
    assert message in kvmprof("why", *words, status=status).stderr


def test_exits_that_are_left_out_at_a_loss_are_told(made, why):
    halt(made, 10, 100)
    made.exit(200, CPUID)
    made.lost(300)
    made.entry(300)
    halt(made, 310, 400)
    notes = why().stderr
    assert "left out 1 exit " in notes and "larger -m" in notes and "-F" not in notes


@pytest.mark.parametrize("operands", [[], ["web"]])
def test_a_vm_that_was_paused_throughout(kvmprof, tmp_path, operands):
    made = ExitRecording(scheduling=True, all_events=True)
    made.describe("web")
    made.heartbeat(0)
    made.heartbeat(10**6)
    shown = kvmprof("why", "--json", "-i", made.write(tmp_path / "paused"), *operands).stdout
    cause, = json.loads(shown)["causes"]
    assert (cause["kind"], cause["unseen_vcpus"], cause["time_ns"]) == ("absence", 1, 10**9)


def test_a_part_of_the_time_has_its_own_causes(made, why):
    preempt(made, 10, (400, "vm", "db", 7))
    made.exit(500, CPUID)
    made.entry(990)
    halt(made, 991, 1000)
    for times, kind in (("1,1.00042", "steal"), ("1.0005,", "exits")):
        cause, = json.loads(why("--json", "--time", times).stdout)["causes"]
        assert cause["kind"] == kind and shlex.split(cause["command"])[-2:] == ["--time", times]


class TestWithoutExits:
    @pytest.fixture
    def made(self):
        made = ExitRecording()
        made.tracepoints = made.tracepoints[2:3]
        made.describe("web")
        return made

    def test_counters_divide_the_time_and_what_they_cannot_tell_is_said(self, made, why):
        made.clocks(0, (5000, 4000, 70), (100, 50, 0))
        made.clocks(400, (5300, 4100, 170), (100, 50, 0))
        made.clocks(1000, (5500, 4200, 370), (110, 70, 0))
        shown = json.loads(why("--json").stdout)
        assert [[vcpu[f"{part}_ns"] // 1000 for part in ("guest", "exits", "halted", "steal")]
                for vcpu in shown["vcpus"]] == [[200, 300, 200, 300], [10, 0, 990, 0]]
        assert [(cause["kind"], cause["time_ns"]) for cause in shown["causes"]] == [
            ("steal", 300_000), ("host", 300_000), ("code", 210_000)]
        assert shown["unmeasured"] == ["exits", "takers", "code", "waits"]
        screen = why().stdout
        assert "Host  Asleep   Steal\n     0   20.0%   30.0%   20.0%   30.0%\n" in screen
        assert "serve --exits" in screen and "exits report" not in screen
        later = json.loads(why("--json", "--time", "1.0004,").stdout)
        assert (later["duration_ns"], later["vcpus"][0]["steal_ns"]) == (600_000, 200_000)
        assert "not read twice" in why("--time", "1.0005,", status=1).stderr

    def test_a_quota_explains_no_more_than_the_steal(self, made, why):
        made.clocks(0, (1, 0, 0), throttled=0)
        made.clocks(1000, (1, 0, 600), throttled=900, major_faults=3)
        assert [(cause["kind"], cause["time_ns"]) for cause in causes(why)] == [
            ("quota", 600_000), ("memory", 0)]
        assert "a time that was not measured" in why().stdout

    def test_without_counters_either_there_is_no_answer(self, why):
        assert "exits record" in why(status=1).stderr
