"""`diff` against `perf diff`, and on the guests of data/guests against counts from `script`."""

import collections
import re
import shutil

import pytest

from support.guest_recordings import unpack_guest_recordings
from support.parse import script_samples
from support.tool import Tool

# Milliseconds in parse, lookup, compress, checksum, encrypt and render.
SPLITS = {"a": (100, 60, 30, 10, 0, 0), "b": (30, 120, 0, 0, 35, 15), "c": (15, 0, 45, 0, 0, 90)}
OWN_FUNCTIONS = {"parse", "lookup", "compress", "checksum", "encrypt", "render", "main",
                 "cpu_milliseconds"}
# Elsewhere there may be code with no name, which perf matches by address.
OWN_CODE = ("-d", "split_work,other")
NO_HOST = ("--kallsyms", "/dev/null")
MOUNT = ("--guestmount", "two/guestmount")
SYMBOLS_OF_113 = ("--guestkallsyms", "113=one/kallsyms", "--guestmodules", "113=one/modules")
FILE_OF = {113: "one.data", 112: "two.data", 114: "two.data"}


@pytest.fixture(scope="module")
def recordings(installed_perf_path, compile_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("diff")
    perf = Tool(installed_perf_path, folder)

    def record(name, program, split, events="cpu-clock:u", *options):
        """Now and then a sample falls into the start-up code; such a recording is made anew."""
        for _ in range(20):
            perf("record", "-N", "--no-bpf-event", "-e", events, "-o", name, *options, program,
                 *split)
            own = perf("script", "-i", name, "-G", "-F", "ip,sym", "--dsos", "split_work").stdout
            if name.startswith("stripped") or set(own.split()[1::2]) <= OWN_FUNCTIONS:
                return
        pytest.fail("every recording has samples outside the program's functions")

    program = compile_program("split_work")
    for name, split in SPLITS.items():
        record(name, program, split)
    record("group", program, SPLITS["c"], "{cpu-clock:u,task-clock:u}", "-g")
    record("swapped", program, SPLITS["b"], "task-clock:u,cpu-clock:u")
    record("rebuilt", compile_program("split_work", "-O2", "-falign-functions=512"), SPLITS["b"])
    record("stripped_a", compile_program("split_work", "-s"), (30,))
    record("stripped_b", compile_program("split_work", "-s", "-falign-functions=512"), (0, 30))
    return folder


@pytest.fixture
def programs(recordings, tmp_path):
    for path in recordings.iterdir():
        if path.is_file():
            shutil.copy(path, tmp_path)


@pytest.fixture
def guests(data, tmp_path):
    unpack_guest_recordings(data, tmp_path)


def rows(kvmprof, *arguments):
    lines = kvmprof("diff", "-q", "-t", ";", *arguments).stdout.splitlines()
    return [[cell.strip() for cell in line.split(";")] for line in lines]


@pytest.mark.parametrize("arguments", [
    "a b", "b a", "a a", "-c delta a b", "-c delta-abs -F -p a b", "-c ratio -F -p a b",
    "-c wdiff:1,2 -F -p a b", "-c wdiff:3,-2 a b", "-o 0 a b", "-q a b", "-t , -p a b",
    "-t , a a", "-t ; -c ratio a b", "-t , -c wdiff:1,1 a a", "-t _ -s sym,dso a b",
    "-s comm,dso a b", "-s comm,sym -C split_work a b", "-d split_work a b",
    "--percentage relative a b", "--percentage absolute a b", "--percentage relative -b -F a b",
    "a b c", "-o 2 -p a b c", "-o 0 a b c", "-c ratio -o 2 a b c",
    "--percentage relative -b a b c", "group swapped", "-q swapped a",
    "--time 0%-50%:50%-100% a b",
])
def test_prints_what_perf_does(kvmprof, perf, programs, arguments):
    words = (*(() if "-d" in arguments.split() else OWN_CODE), *arguments.split())
    expected = perf("diff", *words).stdout
    assert "split_work" in expected.replace("split.work", "split_work") or "[.] parse" in expected
    assert kvmprof("diff", *words).stdout == expected


@pytest.mark.parametrize("other", ["b", "rebuilt"])
def test_finds_the_known_splits(kvmprof, programs, other):
    found = {symbol: (float(baseline or 0), delta and float(delta[:-1]))
             for baseline, delta, _, symbol in rows(kvmprof, "a", other)}
    assert found["[.] parse"] == pytest.approx((50, -35), abs=12)
    assert found["[.] lookup"] == pytest.approx((30, 30), abs=12)
    assert found["[.] encrypt"] == pytest.approx((0, 17.5), abs=12)
    assert found["[.] compress"][1] == ""


def test_default_files(kvmprof, programs, tmp_path):
    shutil.copy(tmp_path / "a", tmp_path / "perf.data.old")
    shutil.copy(tmp_path / "b", tmp_path / "perf.data")
    assert kvmprof("diff").stdout == kvmprof("diff", "a", "b").stdout
    assert kvmprof("diff", "c").stdout == kvmprof("diff", "a", "c").stdout


def test_code_with_no_name_is_summed_for_its_dso(kvmprof, programs):
    (baseline, base_period, _, period, symbol), = rows(
        kvmprof, "-p", "-d", "split_work", "stripped_a", "stripped_b")
    assert symbol == "[.] [unknown]" and float(baseline) > 50
    assert int(base_period) > 0 and int(period) > 0


def test_threads_match_by_name(kvmprof, programs):
    assert rows(kvmprof, "-s", "pid", "a", "b") == [["100.00", "+0.00%", "split_work"]]


def test_symbol_filter(kvmprof, programs):
    assert [row[-1] for row in rows(kvmprof, "-S", "parse,render", "a", "b")] == [
        "[.] parse", "[.] render"]


def test_tells_of_events_with_no_partner(kvmprof, programs):
    assert "a has no event 'task-clock:u'" in kvmprof("diff", "swapped", "a").stderr
    assert "'task-clock:u' of swapped is left out" in kvmprof("diff", "a", "swapped").stderr


def periods_by_script(kvmprof, vm):
    symbols = SYMBOLS_OF_113 if vm == 113 else MOUNT
    script = kvmprof("script", "-i", FILE_OF[vm], "--vm", vm, "-G", *symbols, *NO_HOST).stdout
    periods = collections.Counter()
    for sample in script_samples(script):
        _, symbol, dso = sample.frames[0]
        dso = dso.replace(f".{vm}]", "]")
        periods[dso, re.sub(r"\+0x\w+$", "", symbol)] += sample.period
    return periods


@pytest.mark.parametrize("first, second", [(113, 112), (113, 114), (112, 114)])
def test_two_guests(kvmprof, guests, first, second):
    before, after = (periods_by_script(kvmprof, vm) for vm in (first, second))
    files = dict.fromkeys((FILE_OF[first], FILE_OF[second]))
    table = rows(kvmprof, "-p", "--vm", first, "--vm", second, *SYMBOLS_OF_113, *MOUNT, *files)
    found = collections.Counter(), collections.Counter()
    for baseline, base_period, delta, period, dso, symbol in table:
        found[0][dso, symbol[4:]] += int(base_period)
        found[1][dso, symbol[4:]] += int(period or 0)
        share = 100 * int(base_period) / before.total()
        assert float(baseline or 0) == pytest.approx(share, abs=0.006)
        if period:
            change = 100 * int(period) / after.total() - share
            assert float(delta[:-1]) == pytest.approx(change, abs=0.006)
    assert found == (before, after)
    assert len({tuple(row[-2:]) for row in table}) == len(table)
    assert sum(bool(row[0] and row[3]) for row in table) > 5


@pytest.mark.parametrize("keys, names", [("comm", ["[unknown]"]), ("vm", ["[guest]"])])
def test_guests_have_no_ids_in_their_names(kvmprof, guests, keys, names):
    assert rows(kvmprof, "-s", keys, "--vm", 113, "--vm", 112, "one.data", "two.data") == [
        ["100.00", "+0.00%", *names]]


def test_shares_are_of_the_vm_even_with_a_filter(kvmprof, guests):
    (baseline, base_period, _, period, _), = rows(
        kvmprof, "-p", "-s", "dso", "-d", "[guest.kernel.kallsyms]", "--vm", 112, "--vm", 114,
        *MOUNT, "two.data")
    before, after = (periods_by_script(kvmprof, vm) for vm in (112, 114))
    assert [int(base_period), int(period)] == [
        sum(period for (dso, _), period in side.items() if dso == "[guest.kernel.kallsyms]")
        for side in (before, after)]
    assert float(baseline) == pytest.approx(100 * int(base_period) / before.total(), abs=0.006)


def test_one_vm_option_serves_both_sides(kvmprof, guests):
    table = rows(kvmprof, "--vm", 114, *MOUNT, "two.data", "two.data")
    assert sum(float(row[0]) for row in table) == pytest.approx(100, abs=0.5)
    assert {row[1] for row in table} == {"+0.00%"}


@pytest.mark.parametrize("symbols", [
    (*SYMBOLS_OF_113, "--guestkallsyms", "114=two/guestmount/114/proc/kallsyms"),
    ("--guestkallsyms", "one/kallsyms", "--guestkallsyms", "two/guestmount/114/proc/kallsyms"),
    (*SYMBOLS_OF_113, *MOUNT),
])
def test_no_notes_about_the_other_side(kvmprof, guests, symbols):
    output = kvmprof("diff", "--vm", 113, "--vm", 114, *symbols, "one.data", "two.data")
    assert "#  [1] two.data (VM 114)" in output.stdout
    assert re.search(r"% +[-+][\d.]+% .* chacha_permute", output.stdout)
    assert "not used" not in output.stderr and "112" not in output.stderr


def test_tells_of_symbols_that_serve_no_side(kvmprof, guests):
    output = kvmprof("diff", "--guestkallsyms", "db=one/kallsyms", *NO_HOST, "one.data", "two.data")
    assert output.stderr.count("one/kallsyms is not used: no VM called db") == 1


def test_kvm_diff_compares_the_host_with_the_guests(kvmprof, guests, tmp_path):
    for name in ("host", "guest"):
        shutil.copy(tmp_path / "one.data", tmp_path / f"perf.data.{name}")
    output = kvmprof("kvm", "--guestkallsyms", "one/kallsyms", "diff", *NO_HOST).stdout
    assert re.search(r"\[g\] chacha_permute", output) and re.search(r"\[k\] ", output)


@pytest.mark.parametrize("arguments, complaint", [
    ("-c circles", "choose from delta, delta-abs, ratio, cycles, wdiff"),
    ("-c wdiff", "wdiff:W1,W2"),
    ("-c wdiff:0,1", "other than 0"),
    ("-c ratio:2", "delta, delta-abs, ratio"),
    ("-s nothing", "comm, dso, symbol"),
    ("-s time", "comm, dso, symbol"),
    ("-o 2", "from 0 to 1"),
    ("-t .", "separator"),
    ("--percentage some", "absolute, relative"),
    ("--vm 1 --vm 2 --vm 3", "one for each file"),
    ("--time 1,2:3,4:5,6", "one for each file"),
    ("--time soon", "soon"),
    ("--vm 113", "two.data: --vm 113 matches no sample; the recording has these guests: 112, 114"),
])
def test_refuses_wrong_values(kvmprof, guests, arguments, complaint):
    output = kvmprof("diff", *arguments.split(), "one.data", "two.data", status=2)
    assert complaint in output.stderr and not output.stdout
