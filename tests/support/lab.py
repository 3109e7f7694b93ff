"""For each folder of tests that needs the lab: its host, and the rule for when to start over."""

import os
import sys

import pytest

from kvmlab import Host, LabFault

MAX_RERUNS = 2
RERUNS_VARIABLE = "KVMPROF_LAB_RERUNS"
RERUN = pytest.StashKey[bool]()


@pytest.fixture(scope="session")
def start_host(require, kvmprof_path, tmp_path_factory):
    """start_host(kernel, ...) boots a host, which the caller stops."""
    missing = Host.missing_tools()
    require(not missing, f"the lab needs {', '.join(missing)}; run tools/setup")

    def start(kernel, **options):
        return Host.start(tmp_path_factory.mktemp("lab"), kvmprof_path, kernel, 3600, **options)
    return start


@pytest.fixture(scope="session")
def host(start_host):
    host = start_host("stock")
    yield host
    host.stop()


def pytest_runtest_makereport(item, call):
    """A fault of the emulator ends the run. It is repeated only if nothing failed before it."""
    if call.excinfo and call.excinfo.errisinstance(LabFault):
        failed = item.session.testsfailed or call.excinfo.value.__context__
        item.config.stash.setdefault(RERUN, not failed)
        item.session.shouldfail = "the lab broke down"


def pytest_unconfigure(config):
    reruns = int(os.environ.get(RERUNS_VARIABLE, 0))
    if config.stash.get(RERUN, False) and reruns < MAX_RERUNS:
        print(f"lab: a kernel crashed or nothing answered; rerun {reruns + 1} of {MAX_RERUNS}",
              flush=True)
        os.execve(sys.executable, sys.orig_argv, {**os.environ, RERUNS_VARIABLE: str(reruns + 1)})
    print(f"lab: started over {reruns} times")
