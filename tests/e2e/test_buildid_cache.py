"""`buildid-cache`, on a cache that it shares with perf."""

import shutil

import pytest

from support import crafted
from support.recording import build_id


@pytest.fixture
def builds(compile_program):
    return compile_program("known_calls"), compile_program("jit_compiler")


@pytest.fixture
def programs(builds, tmp_path):
    return [shutil.copy(build, tmp_path / name) for build, name in zip(builds, "ab")]


def listed(tool, *options):
    return tool("buildid-cache", "-l", *options).stdout.splitlines()


def lines(*paths):
    return sorted(f"{build_id(path)} {path}" for path in paths)


def test_each_tool_lists_and_removes_what_the_other_added(kvmprof, perf, programs):
    for adder, remover in ((kvmprof, perf), (perf, kvmprof)):
        adder("buildid-cache", "-a", "a,b")
        assert listed(kvmprof) == listed(perf) == lines(*programs)
        remover("buildid-cache", "-r", "a")
        assert listed(kvmprof, "-v") == listed(perf) == lines(programs[1])
        remover("buildid-cache", "-P")
        assert listed(kvmprof, "-v") == listed(perf) == []


def test_purge_takes_every_build_of_a_path_that_is_gone(kvmprof, builds, tmp_path):
    for build in builds:
        kvmprof("buildid-cache", "--add", shutil.copy(build, tmp_path / "a"))
    result = kvmprof("buildid-cache", "--list")
    assert result.stdout.splitlines() == lines(tmp_path / "a")
    assert "left out 1 build" in result.stderr and len(listed(kvmprof, "-v")) == 2
    (tmp_path / "a").unlink()
    kvmprof("buildid-cache", "-p", "a")
    assert list((tmp_path / ".debug").iterdir()) == []
    assert "was not in the cache" in kvmprof("buildid-cache", "-p", "a").stderr


def test_update_replaces_a_copy_of_the_same_build(kvmprof, programs, tmp_path):
    program = programs[0]
    kvmprof("buildid-cache", "-a", program)
    program.write_bytes(program.read_bytes() + b"more")
    program.chmod(0o700)
    kvmprof("buildid-cache", "-u", program)
    copy = tmp_path / f".debug{program}/{build_id(program)}/elf"
    assert copy.read_bytes() == program.read_bytes()
    assert copy.stat().st_mode & 0o777 == 0o600


def test_missing(kvmprof, installed_perf, programs, tmp_path):
    recording = crafted.start() + b"".join(map(lambda path: crafted.mapping(bytes(path)), programs))
    kvmprof("--buildid-dir", "other", "inject", "--buildid-all", "-o", "perf.data", input=recording)
    kvmprof("buildid-cache", "-a", "a")
    for tool in (kvmprof, installed_perf):
        assert tool("buildid-cache", "-M", "perf.data").stdout.splitlines() == lines(programs[1])


@pytest.mark.parametrize("action", ["-P", "-p a", "-r a", "-u a"])
@pytest.mark.parametrize("way", ["link", "entry", "folder above", "links' folder"])
def test_removing_follows_no_link_out_of_the_cache(kvmprof, programs, tmp_path, action, way):
    kvmprof("buildid-cache", "-a", "a")
    identity, cache, outside = build_id(programs[0]), tmp_path / ".debug", tmp_path / "outside"
    link = cache / ".build-id" / identity[:2] / identity[2:]
    entry = link.resolve()
    moved = {"link": entry, "entry": entry, "folder above": entry.parent}.get(way, link.parent)
    outside.mkdir()
    moved.rename(outside / moved.name)
    if way == "link":
        link.unlink()
        link.symlink_to(f"../../../outside/{identity}")
    else:
        moved.symlink_to(outside / moved.name)
    before = set(outside.rglob("*"))
    kvmprof("buildid-cache", *action.split())
    assert before <= set(outside.rglob("*"))


def test_one_bad_file_does_not_stop_the_others(kvmprof, programs, tmp_path):
    (tmp_path / "text").write_text("no program")
    told = kvmprof("buildid-cache", "-a", "text,gone", "-a", "b", status=1).stderr
    assert "text is no ELF file" in told and "cannot open gone" in told
    assert listed(kvmprof) == lines(programs[1])
    kvmprof("buildid-cache", status=2)
    kvmprof("buildid-cache", "-l", "-P", status=2)
