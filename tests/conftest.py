"""Fixtures for the tests that run the real binary: $KVMPROF, by default build/kvmprof."""

import ctypes
import functools
import os
import platform
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from kvmlab.newest_perf import fetch_newest_perf
from support import tool
from support.tool import Perf, Tool

TESTS = Path(__file__).resolve().parent
TRACEFS = Path("/sys/kernel/tracing")
CLONE_NEWNS = 0x20000
PERFS = os.environ.get("KVMPROF_PERFS", "installed newest").split()


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    # pytest's own folder is closed to other users, as whom some tests run.
    if not config.option.basetemp:
        config.option.basetemp = tempfile.mkdtemp(prefix="kvmprof-test-")


@pytest.fixture(scope="session", autouse=True)
def session_folder(request, tmp_path_factory):
    """Holds every test's tmp_path. It is kept when a test failed."""
    folder = tmp_path_factory.getbasetemp()
    folder.chmod(0o755)
    yield folder
    if not request.session.testsfailed:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def require():
    return tool.require


@pytest.fixture(scope="session")
def kvmprof_path():
    path = Path(os.environ.get("KVMPROF", TESTS.parent / "build/kvmprof")).resolve()
    assert path.exists(), f"{path} is not built"
    return path


@pytest.fixture
def kvmprof(kvmprof_path, tmp_path):
    program = Tool(kvmprof_path, tmp_path)
    yield program
    program.close()


@pytest.fixture(scope="session")
def installed_perf_path(require):
    path = shutil.which("perf")
    require(path, "perf is not installed; run tools/setup")
    return Path(path)


@pytest.fixture(scope="session")
def newest_perf_path(require):
    try:
        return fetch_newest_perf()
    except (OSError, subprocess.CalledProcessError) as error:
        off_debian = platform.freedesktop_os_release()["ID"] != "debian"
        require(False, f"the newest perf cannot be fetched: {error}", optional=off_debian)


@pytest.fixture(params=PERFS)
def perf(request, tmp_path):
    """The test runs once with each perf."""
    with closing(Perf(request.getfixturevalue(f"{request.param}_perf_path"), tmp_path)) as program:
        yield program


@pytest.fixture
def installed_perf(installed_perf_path, tmp_path):
    """For a test that is slow, and in which perf's version plays no part."""
    with closing(Perf(installed_perf_path, tmp_path)) as program:
        yield program


@pytest.fixture(scope="session")
def data():
    return TESTS / "data"


@pytest.fixture(scope="session")
def compile_program(tmp_path_factory):
    """compile_program(name, *flags) builds programs/NAME.c or .cpp, once, and returns its path.

    The flags come after "-O1 -g -fno-omit-frame-pointer", so they can override those.
    """
    @functools.cache
    def build(name, *flags):
        source = TESTS / "programs" / name
        if not source.suffix:
            source, = (p for p in map(source.with_suffix, (".c", ".cpp")) if p.exists())
        folder = tmp_path_factory.mktemp("program")
        folder.chmod(0o755)
        program = folder / source.stem
        compiler = "c++" if source.suffix == ".cpp" else "cc"
        subprocess.run([compiler, "-O1", "-g", "-fno-omit-frame-pointer", "-o", program, source,
                        *flags], check=True)
        # `_init` has no size, and perf 6.1 stretches it over the PLT, where a sample may fall.
        if all(flag.startswith(("-O", "-D", "-f", "-pthread")) and "-ld=" not in flag
               for flag in flags):
            subprocess.run(["objcopy", "--strip-symbol=_init", program], check=True)
        return program
    return build


@pytest.fixture(scope="session")
def compile_go(require, tmp_path_factory):
    """compile_go(name, *flags) builds programs/NAME.go and returns its path."""
    def build(name, *flags):
        require(shutil.which("go"), "Go is not installed; run tools/setup")
        folder = tmp_path_factory.mktemp("program")
        go = Tool(Path(shutil.which("go")), folder)
        go("build", *flags, "-o", name, TESTS / f"programs/{name}.go",
           env={"GOPROXY": "off", "GOFLAGS": "", "GOTOOLCHAIN": "local", "CGO_ENABLED": "0"})
        go.close()
        return folder / name
    return build


@pytest.fixture
def tracefs(require):
    """Makes tracepoints available. A mount that this needs is private to the test run."""
    if os.access(TRACEFS / "events", os.R_OK):
        yield TRACEFS
        return
    require(ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0, "tracepoints need root")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "-t", "tracefs", "tracefs", TRACEFS], check=True)
    yield TRACEFS
    subprocess.run(["umount", "--lazy", TRACEFS], check=True)


@pytest.fixture(scope="session")
def spinner(compile_program):
    return compile_program("spinner", "-pthread")


@pytest.fixture
def may_sample_kernel(require):
    paranoid = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    require(os.geteuid() == 0 or paranoid <= 1, "sampling the kernel needs root")
