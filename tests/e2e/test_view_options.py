"""perf's lesser options of report, annotate, diff, list and buildid-list, against perf."""

import re
import shutil
from pathlib import Path

import pytest

from support.parse import report_counts, report_rows
from support.stack_recording import StackRecording
from support.tmux import Tmux
from support.tool import Tool

FLAT = ("report", "--stdio", "-n", "--no-children", "-g", "none", "-s", "sym")
SOURCE = Path(__file__).resolve().parents[1] / "programs/known_calls.c"
HOT_LINE = "sink += i;"


@pytest.fixture(scope="module")
def recorded(kvmprof_path, compile_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    Tool(kvmprof_path, folder)("record", "-e", "{cpu-clock:u,task-clock:u}", "-e", "dummy:u", "-g",
                               "-F", 500, compile_program("known_calls"))
    return folder / "perf.data"


@pytest.fixture
def recording(recorded, tmp_path):
    return shutil.copy(recorded, tmp_path)


@pytest.fixture
def model(installed_perf, require):
    require(installed_perf.is_the_model, "later perfs print otherwise", optional=True)
    return installed_perf


def figures(text):
    """{address: the figures before it}, from `annotate --stdio`."""
    return {address: numbers.split()
            for numbers, address in re.findall(r"(?m)^([ \d.]*\d) :   (\w+):", text)}


@pytest.mark.parametrize("options", [
    "--ignore-callees recurse|add", "--ignore-callees ^(main|recurse)$", "--ignore-callees absent",
    "--symbol-filter pi", "--symbol-filter d --percentage relative", "-m --objdump /nowhere"])
def test_rows_are_perfs(kvmprof, model, recording, options):
    # perf ignores no callees unless it draws call graphs, and filters only with the key comm.
    words = [*FLAT, "-g", "graph", "-s", "comm,sym", "--no-group", *options.split()]
    # Its --symbol-filter is for the first event only.
    ours, perfs = (sorted(row for row in report_rows(tool(*words).stdout.split("task-clock")[0])
                          if "0x" not in row.keys[-1] and row.samples > 2)
                   for tool in (kvmprof, model))
    assert ours and ours == perfs


def test_the_outermost_match_gets_its_callees_samples(kvmprof, tmp_path):
    symbols = (StackRecording().add(["main", "gc", "mark", "gc", "scan"], 5).add(["main", "gc"], 2)
               .add(["idle", "gc", "scan"], 3, vm="web1").add(["main", "scan"])
               .write(tmp_path / "perf.data"))
    assert report_counts(kvmprof(*FLAT, *symbols, "--ignore-callees=^gc").stdout) == {
        "gc": 10, "scan": 1}
    folded = kvmprof("report", *symbols, "--ignore-callees=^gc", "-g", "folded,count", "-S", "gc")
    assert "7 main;gc\n" in folded.stdout and "mark" not in folded.stdout
    assert "--ignore-callees: '('" in kvmprof("report", "--ignore-callees=(", status=2).stderr


def test_the_symbol_filter_takes_callers_too(kvmprof, recording):
    rows = report_rows(kvmprof("report", "-n", "--no-group", "--symbol-filter", "ecurs").stdout)
    assert {row.keys[-1] for row in rows} == {"[.] recurse"}


def test_empty_events_are_shown_on_request(kvmprof, model, recording):
    assert "dummy" not in kvmprof(*FLAT).stdout + kvmprof("report", "--stats").stdout
    for words, pattern in ((FLAT, "# Samples.*"), (("report", "--stats"), r".* stats:| +LOST .*")):
        ours, perfs = (re.findall(pattern, tool(*words, "--no-skip-empty").stdout)
                       for tool in (kvmprof, model))
        assert ours == perfs and "dummy" in ours[-1]


def test_an_event_without_stacks_borrows_them(kvmprof, model, compile_program):
    model("record", "-e", "cpu-clock/call-graph=fp/u,task-clock/call-graph=no/u", "-F", 500,
          "-o", "perf.data", compile_program("known_calls"))
    plain, lent = (kvmprof("report", "-n", "-g", "none", *more).stdout.split("task-clock")[1]
                   for more in ([], ["--show-ref-call-graph"]))
    assert "main" not in plain and lent.startswith("/call-graph=no/u', show reference callgraph")
    children = {row.keys[-1]: row.percents[0] for row in report_rows(lent)}
    assert children["[.] main"] > 50 > children["[.] recurse"]


@pytest.mark.parametrize("command", ["report", "script"])
def test_kernels_are_demangled_apart(kvmprof, tmp_path, command):
    symbols = StackRecording().add(["_ZN6kernel4initEv"]).write(tmp_path / "perf.data")
    for options, shown in (("", "kernel::init"), ("--no-demangle-kernel", "_ZN6kernel4initEv"),
                           ("--no-demangle --demangle-kernel", "kernel::init"),
                           ("--no-dem", "_ZN6kernel4initEv")):
        assert shown in kvmprof(command, *symbols, *options.split()).stdout


def test_an_ignored_vmlinux_is_not_read(kvmprof, tmp_path):
    symbols = StackRecording().add(["schedule"]).write(tmp_path / "perf.data")
    kvmprof("report", *symbols, "-k", "absent", status=1)
    assert "schedule" in kvmprof("report", *symbols, "-k", "absent", "--ignore-vmlinux").stdout
    assert "--ignore-vmlinux" in kvmprof("annotate", *symbols, "--ignore-vmlinux", status=1).stderr


@pytest.mark.parametrize("options", ["", "-n", "-P", "--percent-type local-hits", "-v"])
def test_a_group_is_annotated_as_by_perf(kvmprof, model, recording, options):
    ours, perfs = (tool("annotate", "--stdio", "--group", *options.split(), "spin").stdout
                   for tool in (kvmprof, model))
    assert ours.splitlines()[0] == perfs.splitlines()[0]
    assert figures(ours) and figures(ours) == figures(perfs)
    counted = r"(?m)^ {20,}\w+: \d+$"
    assert re.findall(counted, ours) == re.findall(counted, perfs)


def test_global_shares_add_up_to_the_functions(kvmprof, model, recording):
    share = next(row.percents[0] for row in report_rows(model(*FLAT, "--no-group").stdout)
                 if row.keys == ("[.] spin",))
    for kind in ("global-period", "global-hits"):
        text = kvmprof("annotate", "--group", "--percent-type", kind, "spin").stdout
        assert sum(float(row[0]) for row in figures(text).values()) == pytest.approx(share, abs=0.1)


def test_encodings_are_objdumps(kvmprof, model, recording):
    ours, perfs = (dict(re.findall(r":   (\w+):   ((?:\w\w ){1,7})", tool(
        "annotate", "--stdio", "--asm-raw", "spin").stdout)) for tool in (kvmprof, model))
    assert ours and ours.items() <= perfs.items()


def test_stdio2_has_perfs_labels_and_arrows(kvmprof, model, recording):
    for function in ("spin", "add"):
        ours, perfs = (tool("annotate", "--stdio2", "--group", "--no-source", function).stdout
                       for tool in (kvmprof, model))
        assert ours.splitlines()[:2] == perfs.splitlines()[:2]
        for pattern in (r"([↓↑]) j\w+ +(\w+)", r"(?m)^[ \d.]* \w+: ", "← ret", r"\d+\.\d\d "):
            assert re.findall(pattern, ours) == re.findall(pattern, perfs) != []


def test_a_prefix_moves_the_sources(kvmprof, recording, tmp_path):
    (tmp_path / "moved/programs").mkdir(parents=True)
    (tmp_path / "moved/programs/known_calls.c").write_text(
        SOURCE.read_text().replace(HOT_LINE, "the moved copy"))
    words = ("annotate", "spin", "--prefix", "moved")
    assert "the moved copy" in kvmprof(*words, "--prefix-strip", len(SOURCE.parts) - 3).stdout
    assert HOT_LINE not in kvmprof(*words).stdout
    assert "needs --prefix" in kvmprof("annotate", "--prefix-strip=1", status=2).stderr
    assert "not a folder" in kvmprof("report", "--prefix=absent", status=1).stderr


def test_the_browser_annotates_as_told(kvmprof_path, recording, tmp_path):
    with Tmux(tmp_path, width=150) as tmux:
        tmux.start(kvmprof_path, "report", "--no-children", "-M", "intel", "--asm-raw")
        tmux.wait_for("[.] spin")
        tmux.press("a")
        tmux.wait_until(lambda screen: re.search(r": +[0-9a-f]{2} [ 0-9a-f]+ add +r", screen))


def test_annotate_can_be_quiet_and_can_insist_on_a_terminal(kvmprof, recording):
    assert "nowhere" in kvmprof("annotate", "--owner=nowhere,all", status=None).stderr
    assert "nowhere" not in kvmprof("annotate", "-q", "--owner=nowhere,all", status=None).stderr
    assert "--tui needs" in kvmprof("annotate", "--tui", status=1).stderr


def test_verbose_shows_whole_paths(kvmprof, recording, compile_program):
    program = str(compile_program("known_calls"))
    text = kvmprof("diff", "-v", recording, recording).stdout
    assert f"#  [0] {recording} (Baseline)" in text and program in text
    assert program in kvmprof("kvm", "-v", "--host", "-i", recording, "report").stdout


def test_kernel_maps_are_perfs(kvmprof, model):
    ours, perfs = (tool("buildid-list", "-m").stdout.splitlines() for tool in (kvmprof, model))
    assert ours[0].split()[::3] == perfs[0].split()[::3]
    if int(ours[0].split()[1], 16):
        assert ours[0] == perfs[0]
        assert {line[:57] for line in ours} == {line[:57] for line in perfs}


def test_list_gives_the_encodings_of_sysfs(kvmprof, require):
    event = Path("/sys/bus/event_source/devices/msr/events/tsc")
    require(event.exists(), "there is no msr PMU", optional=True)
    lines = kvmprof("list", "--details", "--unit", "msr").stdout.split()
    assert f"msr/{event.read_text().strip()}/" in lines and "cpu-clock" not in lines
    assert "no PMU 'cpu_huge'" in kvmprof("list", "--cputype", "huge", status=1).stderr
