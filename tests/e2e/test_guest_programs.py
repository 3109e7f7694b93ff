"""Guests' processes and programs. The samples are real ones of programs whose calls are known."""

import functools
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from support.debuginfod import Debuginfod
from support.guest_recording import GuestRecording, Map, Run
from support.parse import report_counts, report_rows, script_samples, stop_reasons
from support.recording import build_id
from support.tmux import Tmux
from support.tool import Tool

WEB, DB = 500, 600
PATH = "/opt/shop/app"
ROOT = ("--guestroot", "web=root")
WHOLE = ["spin", "middle", "outer", "main"]
FLAGS = ("-fomit-frame-pointer", "-pthread")


@pytest.fixture(scope="module")
def program(compile_program):
    return compile_program("unwind_cases", *FLAGS)


@pytest.fixture(scope="module")
def other_build(compile_program):
    return compile_program("unwind_cases", *FLAGS, "-Dspin=twirl")


@pytest.fixture(scope="module")
def run_of(installed_perf_path, tmp_path_factory):
    perf = Tool(installed_perf_path, tmp_path_factory.mktemp("runs"))

    @functools.cache
    def record(program, case="spin"):
        perf("record", "-N", "-B", "--no-bpf-event", "-e", "cpu-clock:u", "-F", 2000,
             "--call-graph", "dwarf", "-o", "perf.data", program, case)
        return Run(perf.folder / "perf.data")
    return record


@pytest.fixture
def run(run_of, program):
    return run_of(program)


@pytest.fixture
def record(run_of, program, tmp_path):
    """The guest `web` runs the program, from PATH unless its map is changed."""
    def write(program=program, case="spin", **changes):
        run = run_of(program, case)
        recording = GuestRecording(run, web=WEB)
        recording.map(WEB, 1, run.maps_with(program, **{"path": PATH, **changes}))
        recording.run(WEB, 1, run.samples)
        recording.save(tmp_path / "perf.data")
    return write


@pytest.fixture
def install(tmp_path):
    def copy(source, path=PATH, root="root"):
        target = tmp_path / root / str(path).lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(source, target))
    return copy


def stacks(kvmprof, *options, **settings):
    return [sample.stack
            for sample in script_samples(kvmprof("script", *options, **settings).stdout)]


def is_named(kvmprof, *options, **settings):
    """Whether the program's samples have their whole stack; otherwise none may have its names."""
    found = stacks(kvmprof, *options, **settings)
    whole = [stack for stack in found if stack[:4] == WHOLE and stack[-1] == "_start"]
    assert len(whole) >= len(found) / 2 or not any("main" in stack for stack in found)
    return bool(whole)


@pytest.fixture
def processes(run, program, tmp_path):
    """Both guests have a process 70. Four samples of web come with no task."""
    recording = GuestRecording(run, web=WEB, db=DB)
    recording.map(WEB, 1, run.maps)
    recording.run(WEB, 1, run.samples[-8:], "shop", 70, 70)
    recording.run(WEB, 1, run.samples[-7:], "worker", 70, 71)
    recording.run(DB, 0, run.samples[-5:], "sql\x1b", 70, 70)
    for sample in run.samples[-4:]:
        recording.sample(WEB, sample)
    recording.save(tmp_path / "perf.data")


def test_unwound_frames_are_the_guests(kvmprof, record, install, program):
    install(program)
    record()
    rows = report_rows(kvmprof("report", "-n", "-g", "none", "-s", "symbol", "-S", "spin,main",
                               "--guestroot", "root").stdout)
    assert sorted(row.keys[-1] for row in rows) == ["[u] main", "[u] spin"]


def test_keys_and_filters(kvmprof, processes):
    def table(keys, *options):
        report = kvmprof("report", "-n", "--no-children", "-g", "none", "-s", keys, *options)
        return [(row.samples, *row.keys) for row in report_rows(report.stdout)]

    assert table("comm,guest_tid") == [
        (8, "shop", "70"), (7, "worker", "71"), (5, r"sql\x1b", "70"), (4, ":501", "-")]
    assert table("guest_pid") == [(15, "70"), (5, "70"), (4, "-")]
    assert table("vm,guest_pid", "--comms", "worker") == [(7, "web", "70")]
    assert table("pid") == [(19, "501::501"), (5, "601::601")]


@pytest.mark.parametrize("options, expected", [
    ("--guest-pid 70", {"shop": 8, "worker": 7, r"sql\x1b": 5}),
    ("--guest-pid 70 --vm web", {"shop": 8, "worker": 7}),
    ("--guest-tid 71,501", {"worker": 7}),
    ("--guest-pid 71", {})])
def test_filters_by_the_guests_numbers(kvmprof, processes, options, expected):
    words = options.split()
    report = kvmprof("report", "-n", "--no-children", "-g", "none", "-s", "comm", *words)
    assert report_counts(report.stdout) == expected
    assert Counter(kvmprof("script", "-F", "comm", *words).stdout.split()) == expected
    folded = kvmprof("export", *words).stdout.splitlines()
    assert sum(int(line.split()[-1]) for line in folded) == sum(expected.values())


def test_top_refuses_a_filter_that_nothing_could_pass(kvmprof):
    assert "--guest-tasks" in kvmprof("top", "--guest-pid", "1", status=2).stderr


ID, OTHER_ID = "0123456789abcdef" * 4, "fedcba9876543210" * 4
CGROUPS = {
    f"/system.slice/docker-{ID}.scope": "0123456789ab",
    f"/docker/{ID}/system.slice/cron.service": "0123456789ab",
    f"/machine.slice/libpod-{ID}.scope/container": "0123456789ab",
    f"/machine.slice/libpod-conmon-{ID}.scope": f"libpod-conmon-{ID}.scope",
    f"/docker/{ID}/kubepods.slice/kubepods-pod1.slice/cri-containerd-{OTHER_ID}.scope":
        "fedcba987654",
    f"/kubepods/burstable/pod1/crio-{OTHER_ID}": "fedcba987654",
    f"/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:{OTHER_ID}":
        "fedcba987654",
    "/system.slice/systemd-udevd.service/udev": "systemd-udevd.service",
    "/user.slice/user@1000.service/app.slice/a\x1b.scope": r"a\x1b.scope",
    f"/jobs.slice/{ID}0": f"/jobs.slice/{ID}0",
    "/": "/",
    None: "-",
}


def test_cgroups_go_by_container_or_unit(kvmprof, run, tmp_path):
    recording = GuestRecording(run, web=WEB)
    for path in CGROUPS:
        recording.run(WEB, 0, run.samples[-1:], cgroup=path)
    recording.save(tmp_path / "perf.data")

    def shown(*options):
        return kvmprof("script", "-F", "guest_cgroup", *options).stdout.split()

    assert shown() == list(CGROUPS.values())
    report = kvmprof("report", "-n", "--no-children", "-g", "none", "-s", "guest_cgroup")
    assert report_counts(report.stdout) == Counter(CGROUPS.values())
    assert shown("--guest-cgroup", f"{OTHER_ID},/") == ["fedcba987654"] * 3 + ["/"]
    assert shown("--guest-cgroup", "systemd-udevd.service") == ["systemd-udevd.service"]


def test_script_fields(kvmprof, processes):
    script = kvmprof("script", "-F", "guest_tid,tid,comm,guest_pid").stdout
    assert Counter(" ".join(line.split()) for line in script.splitlines()) == {
        "shop 501 70 70": 8, "worker 501 70 71": 7, r"sql\x1b 601 70 70": 5, ":501 501 - -": 4}


def test_diff_goes_by_the_process(kvmprof, processes):
    lines = kvmprof("diff", "-q", "-s", "guest_pid", "--vm", "web", "--vm", "db").stdout
    assert {line.split()[-1] for line in lines.splitlines() if line.strip()} == {
        "shop", "worker", r"sql\x1b", "[unknown]"}


def test_zoom_follows_the_guests_thread(kvmprof_path, processes, tmp_path):
    with Tmux(tmp_path, 120, 30) as tmux:
        tmux.start(kvmprof_path, "report", "-s", "comm")
        tmux.wait_for("shop", "worker", "sql", ":501")
        tmux.press("t")
        screen = tmux.wait_for("thread: shop(70 in web)")
        assert not any(other in screen for other in ("worker", "sql", ":501"))
        tmux.press("t")
        tmux.wait_for("worker", without="thread:")


def test_task_and_maps_hold_no_longer_than_the_recording_says(kvmprof, run, program, tmp_path):
    plain = GuestRecording(run, web=WEB)
    plain.map(WEB, 1, run.maps)
    plain.run(WEB, 1, run.samples)
    plain.save(tmp_path / "perf.data")
    sample = run.samples[[stack[:4] for stack in stacks(kvmprof)].index(WHOLE)]
    own, = (each for each in run.maps if each.path == str(program))

    recording = GuestRecording(run, web=WEB, db=DB)
    for space in (1, 2, 3):
        recording.map(WEB, space, run.maps)
    recording.run(WEB, 1, [sample], "known")
    recording.sample(WEB, sample)
    recording.task(WEB, 1, "of a lost sample", 1, 1)
    recording.tick()
    recording.sample(WEB, sample)
    recording.run(DB, 1, [sample], "elsewhere")
    recording.end(WEB, 1)
    recording.run(WEB, 1, [sample], "ended")
    recording.map(WEB, 2, [own._replace(path="")])
    recording.run(WEB, 2, [sample], "unmapped")
    recording.map(WEB, 3, [Map(own.start, own.end, 0, "//anon", 0, "")])
    recording.run(WEB, 3, [sample], "generated")
    recording.save(tmp_path / "perf.data")

    found = script_samples(kvmprof("script").stdout)
    assert [(each.comm, *each.frames[0][1:]) for each in found] == [
        ("known", "spin", str(program)), (":501", "[unknown]", "[unknown]"),
        (":501", "[unknown]", "[unknown]"), ("elsewhere", "[unknown]", "[unknown]"),
        ("ended", "[unknown]", "[unknown]"), ("unmapped", "[unknown]", "[unknown]"),
        ("generated", "[unknown]", "//anon")]
    assert sum(stop_reasons(kvmprof("report", "--stats").stdout).values()) == 3


@pytest.mark.parametrize("unwinder", ["builtin", "libunwind"])
def test_whole_stacks(kvmprof, record, install, program, unwinder):
    record()
    install(program)
    assert is_named(kvmprof, *ROOT, "--unwinder", unwinder)
    stops = stop_reasons(kvmprof("report", "--stats", *ROOT, "--unwinder", unwinder).stdout)
    assert stops["complete"] >= sum(stops.values()) / 2


def test_cut_stacks_are_noted(kvmprof, record, install, program):
    record(case="large_frame")
    install(program)
    assert "of the stacks were cut at the 8192 bytes" in kvmprof("script", *ROOT).stderr


@pytest.mark.parametrize("option, serves", [
    ("--guestroot=root/500", True), ("--guestroot=500=root/500", True),
    ("--guestroot=UUID-500=root/500", True), ("--guestroot=all=root/500", True),
    ("--guestmount=root", True), ("--symfs=root", False)])
def test_ways_to_name_a_root(kvmprof, record, install, program, option, serves):
    record()
    install(program, root="root/500")
    assert is_named(kvmprof, option) == serves


def test_root_that_cannot_serve_is_an_error(kvmprof, record):
    record()
    assert "is not a folder" in kvmprof("report", "--guestroot", "web=none", status=1).stderr
    for command in (["report"], ["kvm", "-i", "perf.data", "report"], ["diff"] + ["perf.data"] * 2):
        output = kvmprof(command[0], "--guestroot", "wbe=.", *command[1:], status=1)
        assert "no VM matches 'wbe'; the recording has these guests: web" in output.stderr


def test_missing_file_shows_its_name_and_offset(kvmprof, record, program):
    record()
    symbols = subprocess.check_output(["nm", "-S", program], text=True).splitlines()
    start, size = next([int(word, 16) for word in line.split()[:2]]
                       for line in symbols if line.endswith(" spin"))
    report = kvmprof("report", "-n", "--no-children", "-g", "none", "--max-stack", 1)
    vm, comm, dso, symbol = report_rows(report.stdout)[0].keys
    assert (vm, comm, dso) == ("web", "app", "app")
    # This linker gives code the offset of its address.
    assert int(symbol.removeprefix("[u] "), 16) in range(start, start + size)
    note, = (line for line in report.stderr.splitlines() if "--guestroot VM=DIR" in line)
    assert "most in app" in note
    assert "stacks end in a guest's file that was not found" in kvmprof("script").stderr


def test_sources_by_build_id(kvmprof, record, install, program, tmp_path):
    digits = build_id(program)
    record(path=str(program))
    assert is_named(kvmprof)
    record()
    assert not is_named(kvmprof)
    with Debuginfod() as server:
        server.take(digits, "executable", install(program))
        assert is_named(kvmprof, env={"DEBUGINFOD_URLS": server.url})
    install(program, f".build-id/{digits[:2]}/{digits[2:]}/elf", root=".debug")
    assert is_named(kvmprof)


@pytest.mark.parametrize("root, place", [
    ("root", "/opt/shop/app.debug"), ("root", "/usr/lib/debug/.build-id/{}/{}.debug"),
    ("host", "/usr/lib/debug/.build-id/{}/{}.debug")])
def test_separate_debug_file(kvmprof, record, install, program, tmp_path, root, place):
    record()
    for step in (["--only-keep-debug", program, "app.debug"],
                 ["--strip-all", "--add-gnu-debuglink=app.debug", program, install(program)]):
        subprocess.run(["objcopy", *step], cwd=tmp_path, check=True)
    (tmp_path / "host").mkdir()
    assert "guest programs without symbols" in kvmprof("report", *ROOT).stderr
    digits = build_id(program)
    install(tmp_path / "app.debug", place.format(digits[:2], digits[2:]), root)
    lines = kvmprof("report", *ROOT, "--symfs=host", "-n", "-g", "none", "-s", "sym,srcline").stdout
    assert any(row.keys[0] == "[u] spin" and row.keys[1].startswith("unwind_cases.c:")
               for row in report_rows(lines))


def test_file_of_another_build_is_refused(kvmprof, record, install, program, other_build):
    record()
    install(other_build)
    assert not is_named(kvmprof, *ROOT)
    assert (f"no symbols from root{PATH}: its build id is {build_id(other_build)}"
            in kvmprof("report", *ROOT).stderr)
    record(path=str(other_build))
    assert not is_named(kvmprof)


def test_without_a_build_id_only_the_root_serves_and_by_size(kvmprof, record, install, program):
    size = install(program, program).stat().st_size
    record(path=str(program), build_id="")
    assert not is_named(kvmprof)
    assert is_named(kvmprof, *ROOT)
    assert "no build id confirms it" in kvmprof("report", *ROOT).stderr
    for changes in ({"size": size + 1}, {"size": 0}, {"path": f"{program} (deleted)"}):
        record(**{"path": str(program), "build_id": "", **changes})
        assert not is_named(kvmprof, *ROOT)


@pytest.mark.parametrize("changes", [{}, {"build_id": ""}], ids=["build ids", "sizes"])
def test_guests_with_one_path_do_not_mix(kvmprof, run_of, install, program, other_build, tmp_path,
                                         changes):
    recording = GuestRecording(run_of(program), web=WEB, db=DB)
    size = max(program.stat().st_size, other_build.stat().st_size)
    for vm, build, root in ((WEB, program, "root"), (DB, other_build, "db")):
        os.truncate(install(build, root=root), size)
        recording.map(vm, 1, run_of(build).maps_with(build, path=PATH, size=size, **changes))
        recording.run(vm, 1, run_of(build).samples)
    recording.save(tmp_path / "perf.data")
    for vm, own, foreign in (("web", "spin", "twirl"), ("db", "twirl", "spin")):
        names = report_counts(
            kvmprof("report", "-n", "--guestroot=db", *ROOT, "--vm", vm, "-g", "none").stdout)
        assert names[own] > 0 and foreign not in names


def test_no_path_leads_out_of_the_root(kvmprof, record, install, program, tmp_path):
    outside = install(program, "app", root="outside")
    root = tmp_path / "root"
    root.mkdir()
    (root / "absolute").symlink_to(outside)
    (root / "relative").symlink_to("../outside/app")
    (root / "folder").symlink_to("..")
    paths = ["/../outside/app", "/absolute", "/relative", "/folder/outside/app"]
    for inside in (False, True):
        for path in paths:
            record(path=path, build_id="")
            assert is_named(kvmprof, *ROOT) == inside, path
        install(program, "/outside/app")
        install(program, outside)


def test_fifo_is_not_opened(kvmprof, record, tmp_path):
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    record(path=str(fifo))
    # It ends as soon as anyone opens the other end.
    with subprocess.Popen(["sh", "-c", f": > {fifo}"]) as writer:
        try:
            assert not is_named(kvmprof, "--guestroot=/")
            assert writer.poll() is None
        finally:
            writer.kill()


def test_guests_path_does_not_reach_the_hosts_proc(kvmprof, record, program):
    with program.open("rb") as file:
        for prefix in ("", "/usr/..", "/."):
            record(path=f"{prefix}/proc/{os.getpid()}/fd/{file.fileno()}")
            assert not is_named(kvmprof)


def test_hosts_jit_map_is_not_read(kvmprof, record, install, tmp_path):
    (tmp_path / "map").write_text("0 7fffffffffff of_the_host\n")
    for pid in (70, WEB):
        install(tmp_path / "map", f"/tmp/perf-{pid}.map", root="host")
    for path in ("//anon", "/tmp/perf-70.map"):
        record(path=path, build_id="")
        assert "of_the_host" not in kvmprof("script", "--symfs=host").stdout


def test_annotate_takes_source_from_the_root_alone(kvmprof, record, install, program, tmp_path):
    record()
    assert "--guestroot" in kvmprof("annotate", "spin", status=1).stderr
    install(program)
    listing = kvmprof("annotate", *ROOT, "spin").stdout
    assert "<spin>:" in listing and "unwind_cases.c:" in listing and "30000000" not in listing
    source = Path(__file__).resolve().parents[1] / "programs/unwind_cases.c"
    install(source, source)
    assert "i < 30000000" in kvmprof("annotate", *ROOT, "spin").stdout


@pytest.mark.parametrize("flags", [(), ("-gsplit-dwarf",)], ids=["plain", "split"])
def test_inlined_functions(kvmprof, compile_program, record, install, flags):
    """A .dwo lies where the guest's DWARF says, which is outside the root."""
    program = compile_program("inlined_calls", "-O2", *flags)
    innermost = ("--max-stack=1", "--dsos")
    record(program, path=str(program))
    assert "(inlined)" in kvmprof("script", *innermost, program.name).stdout
    record(program)
    install(program)
    assert ("(inlined)" in kvmprof("script", *ROOT, *innermost, "app").stdout) == (not flags)


def test_archive_and_build_ids(kvmprof, record, install, program, tmp_path):
    path = "/../../.build-id/app"
    record(path=path)
    assert f"{build_id(program)} {path}\n" in kvmprof("buildid-list").stdout
    install(program, "/.build-id/app")
    kvmprof("archive", *ROOT)
    members = subprocess.check_output(["tar", "tf", tmp_path / "perf.data.tar.bz2"], text=True)
    assert f"app/{build_id(program)}/elf" in members.split() and ".." not in members
    (tmp_path / ".debug").mkdir()
    subprocess.run(["tar", "xf", "../perf.data.tar.bz2"], cwd=tmp_path / ".debug", check=True)
    assert is_named(kvmprof)
