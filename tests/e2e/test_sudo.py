"""Under sudo, files are written with the calling user's rights and into that user's cache."""

import os
import shutil
import stat
import subprocess

import pytest

from support.parse import report_counts
from support.recording import CLOCK

UID, GID, TEAM = 61001, 61002, 61003
SUDO = {"SUDO_UID": str(UID), "SUDO_GID": str(GID), "SUDO_USER": "ada"}
BUSY_KERNEL = ("dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=3000")


@pytest.fixture
def home(tmp_path):
    folder = tmp_path / "ada"
    folder.mkdir()
    os.chown(folder, UID, GID)
    tmp_path.chmod(0o755)
    return folder


@pytest.fixture(autouse=True, scope="module")
def is_root(require):
    require(os.geteuid() == 0 and subprocess.run(["unshare", "-m", "true"]).returncode == 0,
            "acting as sudo needs root")


@pytest.fixture
def sudo(kvmprof, home, tmp_path):
    """Runs kvmprof as sudo would for Ada, whose account exists in a mount namespace only."""
    (tmp_path / "passwd").write_text(f"ada:x:{UID}:{GID}::{home}:/bin/sh\n")
    (tmp_path / "group").write_text(f"team:x:{TEAM}:ada\n")
    script = f"for name in passwd group; do mount --bind {tmp_path}/$name /etc/$name; done"
    shell = type(kvmprof)("unshare", tmp_path)
    yield lambda *words, **options: shell(
        "-m", "sh", "-ec", script + '; exec "$@"', "sh", kvmprof.path, *words, env=SUDO, cwd=home,
        **options)
    shell.close()


@pytest.fixture
def as_ada(kvmprof, home):
    tool = type(kvmprof)(shutil.copy(kvmprof.path, home.parent), home)
    return lambda *words: tool(*words, preexec_fn=lambda: (
        os.setgroups([]), os.setgid(GID), os.setuid(UID)))


def owners(folder):
    return {(path.lstat().st_uid, path.lstat().st_gid) for path in folder.rglob("*")}


def test_the_user_reads_what_root_recorded(sudo, as_ada, home, tmp_path):
    sudo("record", "true")
    sudo("record", *CLOCK, *BUSY_KERNEL)
    sudo("archive")
    sudo("export", "-o", "perf.folded")

    assert set(os.listdir(home)) == {
        "perf.data", "perf.data.old", "perf.data.tar.bz2", "perf.folded", ".debug"}
    assert owners(home) == {(UID, GID)}
    assert not (tmp_path / ".debug").exists()
    kallsyms, = (home / ".debug/[kernel.kallsyms]").glob("*/kallsyms")
    assert stat.S_IMODE(kallsyms.stat().st_mode) == 0o600
    assert stat.S_IMODE((home / "perf.data").stat().st_mode) == 0o600

    words = ("report", "--stdio", "-n", "--sort=sym", "--dsos=[kernel.kallsyms]")
    report = as_ada(*words)
    assert report.stdout == sudo(*words).stdout
    assert report_counts(report.stdout) and "0xffff" not in report.stdout
    assert "no symbols" not in report.stderr


def test_a_program_that_only_root_may_read_is_cached(sudo, as_ada, compile_program, tmp_path):
    secret = tmp_path / "secret"
    secret.mkdir(mode=0o700)
    sudo("record", *CLOCK, shutil.copy(compile_program("split_work"), secret), 100)
    assert "split_work" in as_ada("report", "--stdio", "--sort=dso").stdout
    assert " 0x" not in as_ada("report", "--stdio", "--sort=sym", "--dsos=split_work").stdout


def test_switched_files_are_the_users(sudo, home):
    sudo("record", "--switch-output=1s", "--switch-max-files=1", "sleep", "1.8")
    assert len(list(home.glob("perf.data*"))) == 1
    assert owners(home) == {(UID, GID)}


def test_the_command_stays_root(sudo):
    assert sudo("record", "id", "-u").stdout == "0\n"


@pytest.mark.parametrize("output", ["../closed/new", "to_folder/new", "to_file", "to_fifo"])
def test_what_the_user_may_not_write_is_refused(sudo, home, tmp_path, output):
    closed = tmp_path / "closed"
    closed.mkdir()
    closed.chmod(0o775)  # root's group must not count
    (closed / "file").write_text("precious")
    os.mkfifo(closed / "fifo", 0o600)
    for link, target in {"to_folder": ".", "to_file": "file", "to_fifo": "fifo"}.items():
        (home / link).symlink_to(closed / target)
    refusal = sudo("record", "-o", output, "true", status=1, extra_groups=[0], timeout=20)
    assert "as ada, who called sudo: Permission denied" in refusal.stderr
    assert sorted(os.listdir(closed)) == ["fifo", "file"]
    assert (closed / "file").read_text() == "precious"


def test_a_cache_that_the_user_may_not_write_stays_empty(sudo, home, tmp_path):
    (tmp_path / "closed").mkdir()
    (home / ".debug").symlink_to(tmp_path / "closed")
    assert "cannot fill the build-id cache: Permission denied" in sudo("record", "true").stderr
    assert not os.listdir(tmp_path / "closed")


def test_supplementary_groups_count(sudo, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    os.chown(shared, 0, TEAM)
    shared.chmod(0o770)
    sudo("record", "-o", shared / "perf.data", "true")
    assert owners(shared) == {(UID, GID)}


def test_the_variables_mean_nothing_to_an_ordinary_user(kvmprof, tmp_path):
    kvmprof("record", "true", env=SUDO, user="nobody")
    assert (tmp_path / "perf.data").owner() == "nobody"
