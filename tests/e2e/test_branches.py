"""Branch stacks, on made-up runs through a real program, against perf and the known path."""

import re

import pytest

from support import crafted
from support.branches import (ANY_CALL, BRANCH_STACK, CALL_STACK, CALLCHAIN, COND, HW_INDEX,
                              KERNEL_CONTEXT, USER_CONTEXT, Program, Recording, branch)
from support.exits import KERNEL
from support.parse import report_counts, report_rows, script_samples
from support.tmux import Tmux

KVM_MODULE = 0xffffffffc0000000


@pytest.fixture(scope="module")
def program(compile_program):
    return Program(compile_program("known_calls", "-O0", "-fPIE", "-pie"))


def start(program, *arguments):
    return Recording(*arguments).add(crafted.comm(b"calls"), program.mappings())


def into_spin(program, caller, rounds, slowness=0):
    """The branches from main to a sample at the start of spin's loop, the latest first."""
    loop = program.jump("spin", "^jl", cycles=3 + slowness, kind=COND)
    return [*[loop] * rounds, program.jump("spin", "^jmp", cycles=5),
            program.call(caller, "spin", cycles=8, missed=1),
            program.call("main", caller, cycles=13 if caller == "heavy" else 40)]


def known_run(program, fields=BRANCH_STACK, slowness=0):
    recording = start(program, fields)
    for caller, rounds, times in ("heavy", 4, 7), ("light", 2, 2):
        branches = into_spin(program, caller, rounds, slowness)
        ip = branches[0][1]
        chain = [USER_CONTEXT, ip, program.after_call(caller, "spin"),
                 program.after_call("main", caller)]
        recording.sample(ip, branches, chain, times=times)
    returns = [program.back("light", "main", cycles=2, in_tx=1),
               program.back("spin", "light", cycles=21, in_tx=1, aborted=1)]
    return recording.sample(returns[0][1], returns, [USER_CONTEXT, returns[0][1]], times=3)


@pytest.fixture
def known(program, tmp_path):
    known_run(program).save(tmp_path / "perf.data")


def table(text):
    """Without the column of IPC, which perf adds to any key with a symbol."""
    return [(row.percents, row.samples, [key for key in row.keys if not re.match(r".*%\]$", key)])
            for row in report_rows(text)]


@pytest.mark.usefixtures("known")
@pytest.mark.parametrize("keys", [
    None, "dso_from,dso_to,mispredict", "abort,in_tx", "srcline_from,srcline_to,cycles",
    "addr_from,addr_to", "dso,sym"])
def test_branches_are_counted_as_by_perf(kvmprof, installed_perf, keys):
    options = ["report", "--stdio", "-b", "-n", *(["-s", keys] if keys else [])]
    # perf would cut addresses and lines to the width of their headings.
    wide = ["-w", "0,0,40,40,40"] if keys else []
    ours = table(kvmprof(*options).stdout)
    assert sorted(ours) == sorted(table(installed_perf(*options, *wide).stdout))
    assert sum(samples for _, samples, _ in ours) == 7 * 7 + 2 * 5 + 3 * 2


@pytest.mark.usefixtures("known")
def test_kinds_of_branches_are_summed_up_as_by_perf(kvmprof, installed_perf):
    ours, theirs = (tool("report", "--stdio", "-b").stdout.partition("Branch Statistics")[2].split()
                    for tool in (kvmprof, installed_perf))
    assert ours == theirs and "COND_BWD:" in ours


@pytest.mark.usefixtures("known")
def test_samples_stay_the_default_and_a_note_names_the_option(kvmprof):
    plain = kvmprof("report", "-n")
    assert report_counts(plain.stdout) == {"spin": 9, "main": 3}
    assert "-b counts those" in plain.stderr
    declined = kvmprof("report", "-n", "--no-branch-stack")
    assert declined.stdout == plain.stdout and "-b counts" not in declined.stderr
    assert report_counts(kvmprof("report", "-n", "-s", "symbol_to").stdout)["heavy"] == 7
    assert report_counts(kvmprof("report", "-n", "-s", "+mispredict", "-b").stdout)["Y"] == 9


@pytest.mark.usefixtures("known")
@pytest.mark.parametrize("fields", [
    "brstack", "ip,brstack,dso", "brstacksym", "brstackinsn", "ip,brstackinsnlen",
    "brstackinsn --max-blocks 2"])
def test_script_prints_branches_as_perf_does(kvmprof, installed_perf, fields):
    ours, theirs = (tool("script", "-F", *fields.split()).stdout
                    for tool in (kvmprof, installed_perf))
    assert ours == theirs and len(ours) > 1000


@pytest.mark.usefixtures("known")
def test_offsets_and_disassembly_are_those_of_the_file(kvmprof, program):
    oldest = kvmprof("script", "-F", "brstackoff").stdout.splitlines()[0].split()[-1]
    source, target = (int(word, 16) for word in oldest.split("/")[:2])
    assert program.path.read_bytes()[source] == 0xe8
    assert target - source == program.symbols["heavy"] - program.call("main", "heavy")[0]
    assert re.search(r"main\+\d+:\n\t\w+\tcall +\w+ <heavy> *\t# PRED 13 cycles",
                     kvmprof("script", "-F", "brstackdisasm").stdout)


def test_wrong_branches_are_told_among_the_instructions(kvmprof, installed_perf, program, tmp_path):
    into_heavy, into_spin = program.call("main", "heavy"), program.call("heavy", "spin")
    recording = start(program, BRANCH_STACK)
    recording.sample(program.symbols["light"], [into_heavy])
    recording.sample(into_spin[1], [branch(into_spin[0] + 1, into_spin[1]), into_heavy])
    recording.save(tmp_path / "perf.data")
    first, second = kvmprof("script", "-F", "brstackinsn").stdout.split("\n\n\n")
    assert first.endswith("... not reaching sample ...")
    assert installed_perf("script", "-F", "brstackinsn").stdout.startswith(first)
    assert "mismatch of LBR data and executable" in second


def test_the_history_is_a_call_graph_as_in_perf(kvmprof, installed_perf, program, tmp_path):
    branches = into_spin(program, "heavy", 2)
    start(program, BRANCH_STACK).sample(branches[0][1], branches, times=3).save(
        tmp_path / "perf.data")
    ours, theirs = (
        tool("report", "--stdio", "--branch-history", "--no-children").stdout.split("---")[1]
        .split("\n\n")[0] for tool in (kvmprof, installed_perf))
    assert ours == theirs and "(cycles:5 iter:1 avg_cycles:3)" in ours


def test_the_history_goes_on_with_the_callers(kvmprof, program, tmp_path):
    known_run(program, BRANCH_STACK | CALLCHAIN).save(tmp_path / "perf.data")
    folded = kvmprof("report", "--branch-history", "-g", "folded,count").stdout
    calls = re.search(r"(?m)^7 (.*)", folded)[1].split(";")
    assert [call.split()[0] for call in calls] == [*["spin"] * 5, "heavy", "heavy", "main", "spin",
                                                   "heavy", "main"]
    assert ["calltrace" in call for call in calls] == [False] * 8 + [True] * 3


@pytest.mark.usefixtures("known")
def test_blocks_have_their_summed_and_average_cycles(kvmprof):
    rows = [line.split() for line in kvmprof("report", "--total-cycles").stdout.splitlines()
            if "->" in line]
    # Runs and cycles of each, from known_run(). The averages add up to 100.
    known = [(32, 3), (7, 13), (2, 40), (3, 21), (7, 8), (9, 5), (2, 8), (3, 2)]
    total = sum(runs * cycles for runs, cycles in known)
    assert [row[:4] for row in rows] == [
        [f"{runs * cycles / total:.2%}", str(runs * cycles), f"{cycles}.00%", str(cycles)]
        for runs, cycles in known]
    assert rows[0][4:] == ["[known_calls.c:9", "->", "known_calls.c:9]", "known_calls"]


def test_diff_tells_which_block_became_slower(kvmprof, program, tmp_path):
    known_run(program).save(tmp_path / "perf.data.old")
    known_run(program, slowness=4).save(tmp_path / "perf.data")
    rows = re.findall(r"(?m)^ +(\S+%)? +\[.*\] +(-?\d+) +known_calls +\[\.\] (\w+)$",
                      kvmprof("diff", "-c", "cycles").stdout)
    assert len(rows) == 8 and rows[0] == ("75.00%", "4", "spin")
    assert {cycles for _, cycles, _ in rows[1:]} == {"0"}


def test_lbr_call_stacks_take_the_place_of_frame_pointers(kvmprof, perf, program, tmp_path):
    calls = [program.call("heavy", "spin"), program.call("main", "heavy")]
    ip = program.symbols["spin"] + 4
    recording = start(program, BRANCH_STACK | CALLCHAIN, CALL_STACK)
    recording.sample(ip, calls, [USER_CONTEXT, ip]).save(tmp_path / "perf.data")
    assert script_samples(kvmprof("script").stdout)[0].stack == ["spin", "heavy", "main"]
    ours, theirs = (tool("script", "-F", "ip,sym,symoff").stdout.split()[1::2]
                    for tool in (kvmprof, perf))
    # perf 6.1 starts with the target of the last call, and later ones with the sample.
    assert ours[0] == "spin+0x4" and ours[1:] == theirs[1:]
    short, = script_samples(kvmprof("script", "--max-stack", "2").stdout)
    assert short.stack == ["spin", "heavy"]
    assert "-b counts" not in kvmprof("report").stderr

    # After a tail call, or by way of a PLT, the last call went elsewhere.
    recording.sample(program.symbols["add"], calls, [USER_CONTEXT, program.symbols["add"]])
    # A kernel's thread has no user stack, and a sample without calls keeps the kernel's walk.
    recording.sample(KERNEL, calls, [KERNEL_CONTEXT, KERNEL], mode=1)
    recording.sample(ip, [], [USER_CONTEXT, ip]).save(tmp_path / "perf.data")
    assert [each.stack for each in script_samples(kvmprof("script").stdout)[1:]] == [
        ["add", "heavy", "main"], ["[unknown]"], ["spin"]]


def test_stitching_continues_a_stack_only_where_it_overlaps(kvmprof, program, tmp_path):
    outer, inner = program.call("main", "recurse"), program.call("recurse", "recurse")
    leaf, other = program.call("recurse", "spin"), program.call("heavy", "spin")
    recording = start(program, BRANCH_STACK | CALLCHAIN, CALL_STACK | HW_INDEX)
    for calls, register in (([inner] * 3 + [outer], 3), ([leaf] + [inner] * 3, 1), ([other], 1)):
        recording.sample(calls[0][1], calls, [USER_CONTEXT, calls[0][1]], register=register)
    recording.save(tmp_path / "perf.data")
    plain, stitched = ([each.stack for each in script_samples(kvmprof("script", *option).stdout)]
                       for option in ([], ["--stitch-lbr"]))
    assert plain[1] == ["spin", *["recurse"] * 4]
    assert stitched == [plain[0], ["spin", *["recurse"] * 5, "main"], ["spin", "heavy"]]


def test_no_machine_lends_its_names_to_another(kvmprof, program, tmp_path):
    """Both kernels lie at one address, and the VMM has code where the guest's program does."""
    (tmp_path / "kallsyms").write_text(
        f"{KERNEL:x} T _text\n{KERNEL + 0x100:x} T in_host\n{KERNEL + 0x1000:x} T _etext\n")
    in_guest = f"{KERNEL:x} T _text\n{KERNEL + 0x100:x} T in_guest\n{KERNEL + 0x1000:x} T _etext\n"
    recording = start(program, BRANCH_STACK).add(
        crafted.mapping(b"[kernel.kallsyms]_text", KERNEL, 0x1000, pid=-1, mode=1, offset=KERNEL),
        crafted.mapping(b"[kvm_intel]", KVM_MODULE, pid=-1, mode=1),
        crafted.vm(b"web1", crafted.PID),
        crafted.guest_kernel(crafted.PID, crafted.string(in_guest.encode())))
    in_kernel = branch(KERNEL + 0x110, KERNEL + 0x120)
    from_program = branch(program.symbols["spin"], KERNEL + 0x100)
    into_kvm = branch(KERNEL + 0x130, KVM_MODULE)
    out_of_kvm = branch(KVM_MODULE + 64, KERNEL + 0x100)
    recording.sample(KERNEL + 0x128, [in_kernel, from_program], mode=crafted.GUEST_KERNEL)
    recording.sample(KERNEL + 0x128, [in_kernel, into_kvm, in_kernel], mode=crafted.GUEST_KERNEL)
    recording.sample(KERNEL + 0x108, [out_of_kvm, in_kernel, from_program], mode=1)
    recording.sample(KERNEL + 0x108, [out_of_kvm, into_kvm, from_program], mode=1)
    recording.save(tmp_path / "perf.data")
    lines = kvmprof("script", "-F", "brstacksym", "--kallsyms", "kallsyms").stdout.splitlines()
    assert [" ".join(re.findall(r"(\w+)(?:\]|\+0x)", line)) for line in lines] == [
        "in_guest in_guest unknown in_guest",
        "in_guest in_guest unknown unknown unknown unknown",
        "unknown in_host unknown unknown unknown unknown",
        "unknown in_host in_host unknown spin in_host"]
    rows = report_rows(kvmprof("report", "-bn", "--vm", "web1").stdout)
    assert rows[0].keys[0] == "web1" and rows[0].keys[3:5] == ("[g] in_guest", "[g] in_guest")


@pytest.mark.usefixtures("known")
def test_the_browser_shows_branches(kvmprof_path, tmp_path):
    with Tmux(tmp_path, 140, 30) as terminal:
        terminal.start(kvmprof_path, "report", "-b")
        screen = terminal.wait_for("Press '?' for help")
    assert re.search(r"49.23% +calls +known_calls +\[\.\] spin +\[\.\] spin +3", str(screen))


@pytest.mark.parametrize("fields, words, status, message", [
    (0, "report -b", 1, "record with -b"),
    (0, "report --branch-history", 1, "record with -b"),
    (0, "report --total-cycles", 1, "record with -b"),
    (0, "report --mem-mode", 1, "record with -d"),
    (0, "script --stitch-lbr", 1, "--call-graph lbr"),
    (BRANCH_STACK, "script -F brstackinsn", 1, "every kind"),
    (BRANCH_STACK, "report --total-cycles", 0, "no cycles"),
    (BRANCH_STACK, "report -b --mem-mode", 2, "not both"),
    (BRANCH_STACK, "report --no-branch-stack -s cycles", 2, "--no-branch-stack"),
    (BRANCH_STACK, "diff -s symbol_from perf.data perf.data", 2, "cannot compare"),
    (BRANCH_STACK, "diff -c cycles perf.data perf.data perf.data", 2, "two files")])
def test_what_cannot_be_shown_is_told(kvmprof, tmp_path, fields, words, status, message):
    Recording(fields, ANY_CALL).sample(1, [branch(2, 3)]).save(tmp_path / "perf.data")
    assert message in kvmprof(*words.split(), status=status).stderr
