"""`archive`, judged by tar and by reading the recording with nothing but what it packed."""

import os
import shutil
import subprocess

import pytest

from support.recording import CLOCK, build_id, in_function, samples


def unpack(folder):
    """Returns the environment of a user who has only the archive."""
    cache = folder / "elsewhere/.debug"
    cache.mkdir(parents=True)
    subprocess.run(["tar", "xf", folder / "perf.data.tar.bz2", "-C", cache], check=True)
    return {"HOME": str(cache.parent)}


@pytest.mark.parametrize("options", [[], ["-N"], ["-o", "-"]])
def test_both_tools_read_with_the_archive(kvmprof, perf, spinner, tmp_path, options):
    program = tmp_path / ("long" * 30) / "program"
    program.parent.mkdir()
    shutil.copy(spinner, program)
    stream = kvmprof("record", *CLOCK, *options, program, 100, text=False).stdout
    if "-o" in options:
        (tmp_path / "perf.data").write_bytes(stream)
    assert "perf.data.tar.bz2" in kvmprof("archive").stderr
    assert (tmp_path / "perf.data.tar.bz2").stat().st_mode & 0o777 == 0o600
    program.unlink()

    assert not in_function("leaf", samples(kvmprof, env={"HOME": "/nonexistent"}))
    home = unpack(tmp_path)
    # perf knows build ids only from the header, which a stream does not have.
    for reader in [kvmprof] if "-o" in options else [kvmprof, perf]:
        assert len(in_function("leaf", samples(reader, env=home))) > 50


def test_names_are_kept_as_bytes_in_any_locale(kvmprof, spinner, tmp_path):
    program = tmp_path / os.fsdecode(b"caf\xc3\xa9 \xff")
    shutil.copy(spinner, program)
    kvmprof("record", *CLOCK, "-N", program, 100)
    kvmprof("archive", env={"LC_ALL": "C"})
    unpack(tmp_path)
    entry = tmp_path / "elsewhere/.debug" / str(program).lstrip("/") / build_id(spinner)
    assert (entry / "elf").read_bytes() == program.read_bytes()


def test_debug_file_and_kernel_symbols_come_along(kvmprof, perf, spinner, tmp_path,
                                                  may_sample_kernel):
    for step in (["--only-keep-debug", spinner, "program.debug"],
                 ["--strip-all", "--add-gnu-debuglink=program.debug", spinner, "program"]):
        subprocess.run(["objcopy", *step], cwd=tmp_path, check=True)
    kvmprof("record", *CLOCK, "./program", 100)
    kvmprof("archive", "perf.data")
    for name in ("program", "program.debug"):
        (tmp_path / name).unlink()

    home = unpack(tmp_path)
    for reader in (kvmprof, perf):
        assert len(in_function("leaf", samples(reader, env=home))) > 50
    cache = tmp_path / "elsewhere/.debug"
    entry = cache / str(tmp_path / "program").lstrip("/") / build_id(spinner)
    assert sorted(path.name for path in entry.iterdir()) == ["debug", "elf"]
    kallsyms, = cache.glob(".build-id/*/*/kallsyms")
    assert " T _etext\n" in kallsyms.read_text() and list(cache.glob(".build-id/*/*/vdso"))


def test_a_bundle_is_all_that_a_reader_needs(kvmprof, perf, spinner, tmp_path):
    shutil.copy(spinner, tmp_path / "program")
    subprocess.run(["objcopy", "-R", ".note.gnu.build-id", spinner, tmp_path / "plain"], check=True)
    kvmprof("record", *CLOCK, "-N", "sh", "-c", "./program 100; ./plain 100")
    commands = ["script", "evlist", "buildid-list", "export"]
    expected = [kvmprof(command).stdout for command in commands]
    assert {each.comm for each in in_function("leaf", samples(kvmprof))} == {"program", "plain"}
    assert "report -i perf.data.tar.zst" in kvmprof("archive", "--bundle").stderr
    bundle = tmp_path / "perf.data.tar.zst"
    assert bundle.stat().st_mode & 0o777 == 0o600
    for name in ("program", "plain", "perf.data"):
        (tmp_path / name).unlink()

    home = tmp_path / "elsewhere"
    home.mkdir()
    bare = {"HOME": str(home), "TMPDIR": str(home)}
    assert [kvmprof(command, "-i", bundle, env=bare).stdout for command in commands] == expected
    assert "leaf" in kvmprof("diff", bundle, bundle, env=bare).stdout
    assert not list(home.iterdir())
    subprocess.run(["tar", "xf", bundle, "-C", home], check=True)
    found = samples(perf, "-i", home / "perf.data", "--symfs", home)
    assert {each.comm for each in in_function("leaf", found)} == {"program", "plain"}

    bundle.write_bytes(bundle.read_bytes()[:-2000])
    assert "is damaged" in kvmprof("report", "-i", bundle, status=1).stderr


def test_a_bundle_has_the_kernels_names_and_jit_maps(kvmprof, compile_program, tmp_path,
                                                     may_sample_kernel):
    root = tmp_path / "root"
    (root / "tmp").mkdir(parents=True)
    kvmprof("record", *CLOCK, "-N", compile_program("jit_compiler"), root / "tmp")
    kvmprof("archive", "--bundle", "--symfs", root)
    shutil.rmtree(root)
    assert "compiled again" in kvmprof("script", "-i", "perf.data.tar.zst").stdout
    kallsyms = subprocess.check_output(["tar", "xOf", "perf.data.tar.zst", "--wildcards",
                                        "*/kallsyms"], cwd=tmp_path, text=True)
    with open("/proc/kallsyms") as running:
        assert next(line for line in running if line.endswith(" _etext\n")) in kallsyms


def test_what_is_missing_is_named(kvmprof, spinner, tmp_path):
    shutil.copy(spinner, tmp_path / "program")
    kvmprof("record", *CLOCK, "-N", "sh", "-c", "./program 200; rm program")
    assert f"left out {tmp_path}/program" in kvmprof("archive").stderr


def test_failure_leaves_no_file(kvmprof, tmp_path):
    assert "missing" in kvmprof("archive", "missing", status=1).stderr
    assert list(tmp_path.iterdir()) == []
