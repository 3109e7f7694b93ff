"""Decoding Intel PT. The paths come from single-stepping, and the traces from libipt's encoder."""

import random
import re
import struct
import subprocess
from collections import Counter
from itertools import groupby
from types import SimpleNamespace

import pytest

from support.crafted import PID
from support.intel_pt import KERNEL_TEXT, START, Cpu, Recording, addresses_in, disassemble

BARE = ("-static", "-nostdlib", "-fcf-protection=none", "-fno-stack-protector", "-Wl,--build-id")
EACH = ("script", "--itrace=i1ie", "-F", "ip")


@pytest.fixture(scope="module")
def traced(compile_program):
    program = compile_program("traced_path", *BARE)
    steps = subprocess.run([compile_program("single_step"), program], check=True,
                           capture_output=True, text=True).stdout
    path = [int(line, 16) for line in steps.split()]
    code = disassemble(program)
    functions = [code[address].function for address in path]
    assert functions.count("leaf") > 100
    return SimpleNamespace(program=program, path=path, code=code, functions=functions)


@pytest.fixture(scope="module")
def kernels(compile_program):
    linking = (*BARE, f"-Wl,-Ttext={KERNEL_TEXT:#x},-e,_text")
    return [compile_program("traced_kernel.S", *linking, *more) for more in ([], ["-DGUEST"])]


@pytest.fixture
def save(traced, tmp_path):
    """Makes perf.data of one thread's trace."""
    def save_pieces(*pieces, **settings):
        recording = Recording(**settings)
        recording.process(traced.program)
        for piece in pieces:
            recording.trace(piece)
        return recording.save(tmp_path / "perf.data")
    return save_pieces


def begin(code, address, tsc=START, **settings):
    cpu = Cpu(code, **settings)
    cpu.sync(tsc)
    cpu.enable(address)
    return cpu


def whole_run(traced, has_time=True, **settings):
    """With an MTC every 40 instructions, and a PSB now and then."""
    cpu = begin(traced.code, traced.path[0], START if has_time else None, **settings)
    for turn, first in enumerate(range(0, len(traced.path), 40), 1):
        part = traced.path[first:first + 41]
        cpu.run(part)
        if has_time and len(part) == 41:
            cpu.tick(START + 400 * turn)
            if turn % 5 == 0:
                cpu.sync(START + 400 * turn + 10, part[-1])
    cpu.disable()
    return cpu.bytes()


def steps_of(output):
    """Addresses, and the words of errors."""
    return [line.split(": ")[-1] if "error" in line else int(line, 16)
            for line in output.stdout.splitlines()]


def words_of(text):
    """Later versions of perf call a trace's start a jump."""
    return text.replace("tr strt jmp", "tr strt").split()


def stacks_of(output):
    return [block.split()[1::2] for block in output.stdout.split("\n\n") if block.strip()]


def true_stacks(traced, path):
    stacks, callers = [], []
    for address in path:
        instruction = traced.code[address]
        stacks.append([instruction.function, *callers])
        if instruction.mnemonic in ("call", "ret"):
            callers = stacks[-1] if instruction.mnemonic == "call" else callers[1:]
    return stacks


def inside_of(traced, function, start=0):
    """An index into the path, in the middle of the first run of that function."""
    return traced.functions.index(function, start) + 2


@pytest.mark.parametrize("hardware, recording", [
    ({}, {}), (dict(defers_targets=True), {}), (dict(has_time=False), dict(has_time=False)),
    (dict(compresses_returns=False), dict(compresses_returns=False))], ids=str)
def test_the_path_is_the_one_that_ran(kvmprof, traced, save, hardware, recording):
    save(whole_run(traced, **hardware), **recording)
    output = kvmprof(*EACH)
    assert (steps_of(output), "gap" in output.stderr) == (traced.path, False)


def test_packets_may_span_pieces_and_come_through_a_pipe(kvmprof, traced, save):
    trace = whole_run(traced)
    save(*(trace[at:at + 5] for at in range(0, len(trace), 5)))
    assert steps_of(kvmprof(*EACH)) == traced.path
    piped = save(trace).read_bytes()
    attr, size = piped[112:240], struct.unpack_from("<Q", piped, 48)[0]
    piped = b"PERFILE2" + struct.pack("<QIHH128sQ", 16, 64, 0, 144, attr, 1) + piped[256:][:size]
    assert steps_of(kvmprof(*EACH, "-i", "-", input=piped)) == traced.path


def test_instructions_have_their_bytes_stacks_and_shares(kvmprof, traced, save):
    save(whole_run(traced))
    lines = kvmprof("script", "--itrace=i1i", "-F", "insnlen,insn").stdout.splitlines()
    codes = [traced.code[address].code for address in traced.path]
    assert lines == [f" ilen: {len(code)} insn: {code.hex(' ')}" for code in codes]
    assert "\t\tsyscall\n" in kvmprof("script", "--insn-trace", "--xed").stdout
    stacks = stacks_of(kvmprof("script", "--itrace=i1ig", "-F", "ip,sym"))
    assert stacks == true_stacks(traced, traced.path)
    rows = kvmprof("report", "--itrace=i1i", "-q", "-F", "period,sym").stdout
    assert {name: int(count) for count, _, name in map(str.split, rows.strip().splitlines())} \
        == Counter(traced.functions)


@pytest.mark.parametrize("line", [
    "script --itrace", "script --itrace=be --ns", "script --itrace=cr -F +flags,+addr",
    "script --itrace=i7ib -F tid,period,event,ip,sym,flags", "script --itrace=i3ig3",
    "script --itrace=bs20", "script --insn-trace",
    "script --call-ret-trace", "script --call-trace -F -dso", "script --itrace=bZ -F ip,addr",
    "report --stdio -q --itrace=i10i --sort sym", "report --stdio -q --itrace=i1ig"])
def test_output_is_perfs(kvmprof, perf, traced, save, line):
    save(whole_run(traced))
    ours = kvmprof(*line.split()).stdout
    assert len(ours.splitlines()) > 3
    perf.assert_same(ours, perf(*line.split()).stdout.replace("tr strt jmp", "tr strt"))


def test_a_period_of_time_gives_a_sample_for_each(kvmprof, traced, save):
    save(whole_run(traced))
    periods = [int(n) for n in kvmprof("script", "--itrace=i1024ns", "-F", "period").stdout.split()]
    # 1024 ns are two or three MTC periods, with 40 instructions in each.
    assert len(periods) > 3 and all(60 < period < 140 for period in periods[1:])


def test_an_address_before_tracing_is_enabled_does_not_count(kvmprof, traced, save):
    cpu = Cpu(traced.code)
    cpu.sync(START, traced.path[0])
    cpu.enable(traced.path[1])
    cpu.run(traced.path[1:])
    cpu.disable()
    save(cpu.bytes())
    assert steps_of(kvmprof(*EACH)) == traced.path[1:]


def test_graph_function_shows_all_below_it(kvmprof, traced, save):
    save(whole_run(traced))
    names = kvmprof("script", "--call-trace", "--graph-function", "twice", "-F", "callindent")
    assert names.stdout.split() == ["twice", "leaf", "leaf"] * 3


def test_transactions_writes_and_cycles(kvmprof, installed_perf, traced, save):
    xbegin, inside, _, write, after, _ = addresses_in(traced.code, "rare")[:6]
    cpu = begin(traced.code, xbegin)
    cpu.transaction(xbegin, True)
    cpu.transaction(inside, False, aborts_to=write)
    cpu.write(write, int.from_bytes(b"hello", "little"))
    cpu.cycles(8)
    cpu.disable()
    save(cpu.bytes())
    line = ("script", "--itrace=bxw", "-F", "event,flags,ip,addr,ipc,synth")
    ours = kvmprof(*line).stdout
    assert "tx abrt" in ours and "hello" in ours and "IPC: 0.50 (4/8)" in ours
    assert ours == installed_perf(*line).stdout


def test_each_cpu_follows_its_threads(kvmprof, perf, traced, tmp_path):
    """Two processes run the same path in slices, and trade their CPUs after each."""
    recording = Recording(per_cpu=True)
    pids, cpus = [PID, PID + 1], [Cpu(traced.code, compresses_returns=False) for _ in range(2)]
    for index, pid in enumerate(pids):
        recording.process(traced.program, b"p%d" % pid, pid)
        recording.start(START - 10, pid, index)
        cpus[index].sync(START)
    slices = range(0, len(traced.path) - 1, 100)
    for turn, first in enumerate(slices):
        part = traced.path[first:first + 101]
        for index, cpu in enumerate(cpus):
            time = START + 10_000 * turn + 1000 * index
            cpu.time(time + 10)
            cpu.enable(part[0])
            cpu.run(part)
            cpu.disable(before=part[-1])
            recording.switch(time + 5000, pids[index], pids[1 - index], index)
        pids.reverse()
    for index, cpu in enumerate(cpus):
        recording.trace(cpu.bytes(), index)
    recording.save(tmp_path / "perf.data")

    for pid in pids:
        assert steps_of(kvmprof(*EACH, "--tid", pid)) == traced.path[:-1]
        stacks = stacks_of(kvmprof("script", "--itrace=i1ig", "-F", "ip,sym", "--tid", pid))
        assert stacks == true_stacks(traced, traced.path[:-1])
    line = ("script", "--itrace=be", "--ns")
    perf.assert_same(kvmprof(*line).stdout, perf(*line).stdout)


def broken_run(traced, kind, tmp_path):
    """Gives what is known of the path before and after a gap, both times deep in `leaf`."""
    end = inside_of(traced, "leaf")
    resumption = inside_of(traced, "leaf", inside_of(traced, "twice"))
    before, after = traced.path[:end], traced.path[resumption:]
    recording = Recording(snapshots=kind == "snapshots")
    recording.process(traced.program)
    cpu = begin(traced.code, before[0])
    cpu.run(traced.path[:end + 1])
    cpu.sync(START + 100, traced.path[end])
    size = len(cpu.bytes())
    cpu.overflow(after[0]) if kind == "overflow" else cpu.sync(START + 5000, after[0])
    cpu.run(after)
    cpu.disable()
    recording.trace(cpu.bytes()[:size] + (b"\x02\xff" if kind == "damage" else b""))
    if kind == "full":
        recording.buffer_is_full(START + 2000)
    recording.trace(cpu.bytes()[size:], after_losing=4096 if kind == "lost" else 0)
    recording.save(tmp_path / "perf.data")
    return before, after


@pytest.mark.parametrize("kind, errors, note", [
    ("overflow", ["Overflow packet"], "fast enough"), ("full", ["Lost trace data"], "was lost"),
    ("lost", ["Lost trace data"], "was lost"), ("damage", ["Bad packet"], "damaged"),
    ("snapshots", [], "between snapshots")])
def test_a_gap_is_told_and_never_bridged(kvmprof, traced, tmp_path, kind, errors, note):
    before, after = broken_run(traced, kind, tmp_path)
    assert steps_of(kvmprof(*EACH)) == before + errors + after
    output = kvmprof("script", "--itrace=i1ig", "-F", "ip,sym")
    assert stacks_of(output) == true_stacks(traced, before) + true_stacks(traced, after)
    assert re.search(f"has 1 gap .*{note}", output.stderr)


def test_an_overflow_reads_as_in_perf(kvmprof, perf, traced, tmp_path):
    broken_run(traced, "overflow", tmp_path)
    for letters in ("be", "be-o"):
        line = ("script", f"--itrace={letters}", "-F", "ip,addr,flags")
        assert words_of(kvmprof(*line).stdout) == words_of(perf(*line).stdout)


def test_snapshots_that_overlap_count_once(kvmprof, traced, save):
    trace = whole_run(traced)
    third = len(trace) // 3
    save(trace[:2 * third], trace[third:-9], trace[third:-9], trace[third:], snapshots=True)
    assert steps_of(kvmprof(*EACH)) == traced.path


def test_missing_wrong_and_endless_code(kvmprof, traced, save):
    spin, leaf = addresses_in(traced.code, "spin"), inside_of(traced, "leaf")
    cpu = Cpu(traced.code)
    cpu.sync(START)
    for address in (spin[0], traced.path[leaf]):
        cpu.enable(address)
        cpu.disable()
    cpu.enable(0x7000)
    cpu.code = traced.code | {0x7000: traced.code[addresses_in(traced.code, "leaf")[-1]]}  # ret
    cpu.run([0x7000, traced.path[0]])
    cpu.run(traced.path)
    cpu.disable()
    save(cpu.bytes())
    output = kvmprof(*EACH)
    steps = steps_of(output)
    assert [step for step in steps if isinstance(step, str)] == [
        "Never-ending loop", "Trace doesn't match instruction", "Failed to get instruction"]
    assert steps[-len(traced.path):] == traced.path and len(steps) < len(traced.path) + 30
    assert output.stderr.count("has 1 gap") == 3


def test_damaged_traces_end_well(kvmprof, traced, tmp_path):
    chance, trace = random.Random(1), whole_run(traced)
    recording = Recording(per_cpu=True)
    recording.process(traced.program)
    for cpu in range(300):
        damaged = bytearray(trace)
        for _ in range(6):
            damaged[chance.randrange(len(trace))] = chance.randrange(256)
        recording.start(START - 10, PID, cpu)
        recording.trace(bytes(damaged), cpu)
    recording.save(tmp_path / "perf.data")
    assert "damaged or unknown" in kvmprof("script", "--itrace=i500igxwpel").stderr


def vmm_run(traced, kernels, guest_code, guest_path, tmp_path):
    """A VMM makes a system call that runs its guest, once for each half of the guest's path."""
    host = traced.code | disassemble(kernels[0])
    call, run, handle, timer = (addresses_in(host, name) for name in (
        "system_call", "run_vcpu", "handle_exit", "timer_interrupt"))
    user = addresses_in(host, "enter_kernel")
    user = user[:[host[address].mnemonic for address in user].index("syscall") + 2]
    entry, leaving = user[:-1] + call[:2] + run, handle[:2] + call[2:]
    middle, expected = len(guest_path) // 2, []
    cpu = Cpu(host, compresses_returns=False)
    cpu.sync(START)
    for turn, part in enumerate((guest_path[:middle + 1], guest_path[middle:])):
        cpu.time(START + 1000 * turn)
        cpu.enable(entry[0])
        cpu.code = host
        cpu.run(entry)
        cpu.cross(in_guest=True)
        cpu.run([entry[-1], part[0]])
        cpu.code = guest_code
        cpu.run(part)
        cpu.interrupt(part[-1], leaving[0], leaves_guest=True)
        cpu.code = host
        cpu.run(leaving + user[-1:])
        cpu.interrupt(user[-1], timer[0])
        cpu.run(timer[:2] + user[-1:])
        cpu.disable(before=user[-1])
        expected += [("host", host[address].function) for address in entry]
        expected += [("guest", guest_code[address].function) for address in part[:-1]]
        expected += [("host", host[address].function) for address in leaving + timer[:2]]
    recording = Recording(kernel=True, compresses_returns=False)
    recording.kernel()
    recording.process(traced.program)
    recording.trace(cpu.bytes())
    recording.save(tmp_path / "perf.data")
    return expected


def sides_of(output):
    return [("guest" if side == "guest" else "host", name)
            for side, _, name in map(str.split, output.stdout.splitlines())]


def own_guest_path(traced):
    return [address for address, name in zip(traced.path, traced.functions) if "guest" in name]


def test_a_guest_runs_its_vmms_code(kvmprof, perf, traced, kernels, tmp_path):
    path = own_guest_path(traced)
    expected = vmm_run(traced, kernels, traced.code, path, tmp_path)
    script = ("script", "--vmlinux", kernels[0], "--guest-code")
    assert sides_of(kvmprof(*script, "--itrace=i1ie", "-F", "side,ip,sym")) == expected
    stacks = stacks_of(kvmprof(*script, "--itrace=i1ig", "-F", "ip,sym", "--side", "guest"))
    assert stacks == true_stacks(traced, path[:-1])

    line = (*script, "--itrace=be", "-F", "flags,ip,addr,sym")
    ours = kvmprof(*line).stdout
    assert ours.count("vmentry") == ours.count("bcyh") == 4
    assert words_of(ours) == words_of(perf(*line).stdout)


def test_a_guests_kernel_comes_from_its_vmlinux(kvmprof, traced, kernels, tmp_path):
    guest = disassemble(kernels[1])
    idle = addresses_in(guest, "guest_idle")
    path = idle[:2] + addresses_in(guest, "guest_poll")[:2] + idle[2:]
    expected = vmm_run(traced, kernels, guest, path, tmp_path)
    script = ("script", "--vmlinux", kernels[0], "--itrace=i1i", "-F", "side,ip,sym")
    assert sides_of(kvmprof(*script, "--guestvmlinux", kernels[1])) == expected

    # The host's code at the same addresses must not stand in, and the host's path goes on.
    output = kvmprof(*script)
    assert sides_of(output) == [step for step in expected if step[0] == "host"]
    assert "--guestvmlinux" in output.stderr and "gaps where its code" in output.stderr


def test_a_guests_tsc_is_not_the_hosts(kvmprof, traced, save):
    path = own_guest_path(traced)
    cpu = Cpu(traced.code)
    cpu.sync(START, path[0], in_guest=True)
    cpu.run(path[:20])
    cpu.sync(50 * START, path[19], in_guest=True)
    cpu.run(path[19:])
    save(cpu.bytes())
    times = kvmprof("script", "--guest-code", "--itrace=i1i", "-F", "time").stdout.split()
    assert len(times) > 20 and [time for time, _ in groupby(times)] == ["1.000000:"]


def test_the_kernels_code_comes_from_a_kcore(kvmprof, traced, kernels, tmp_path):
    vmm_run(traced, kernels, traced.code, own_guest_path(traced), tmp_path)
    line = (*EACH, "--guest-code")
    expected = steps_of(kvmprof(*line, "--vmlinux", kernels[0]))
    assert "record with --kcore" in kvmprof(*line).stderr
    (tmp_path / "folder/kcore_dir").mkdir(parents=True)
    (tmp_path / "perf.data").rename(tmp_path / "folder/data")
    text = b"".join(instruction.code for instruction in disassemble(kernels[0]).values())
    (tmp_path / "folder/kcore_dir/kcore").write_bytes(
        struct.pack("<7s9xHHIQQQIHHH6x", b"\x7fELF\2\1\1", 4, 62, 1, 0, 64, 0, 0, 64, 56, 1)
        + struct.pack("<II6Q", 1, 7, 120, KERNEL_TEXT, 0, len(text), len(text), 1) + text)
    assert steps_of(kvmprof(*line, "-i", "folder")) == expected


def test_only_an_option_decodes(kvmprof, traced, save, data):
    save(whole_run(traced))
    for line in (["script"], ["script", "--itrace=b", "--no-itrace"]):
        output = kvmprof(*line)
        assert output.stdout == "" and "--itrace" in output.stderr
    assert "skipped" not in kvmprof("script", "--itrace=e").stderr
    assert "no Intel PT" in kvmprof("report", "--itrace", "-i", data / "format-1/plain.data").stderr
    refusals = dict(G="letter G is not", k="'k' is none", g0="from 1 to", s="needs")
    for letters, words in refusals.items():
        assert words in kvmprof("script", f"--itrace={letters}", status=2).stderr
