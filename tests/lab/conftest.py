"""One lab for all tests in this folder, and the rule for when to start over."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial

import pytest

from kvmlab import Guest, Host, LabFault
from support.truth import Symbols

MAX_RERUNS = 2
RERUNS_VARIABLE = "KVMPROF_LAB_RERUNS"
RERUN = pytest.StashKey[bool]()


@pytest.fixture(scope="session")
def host(require, kvmprof_path, tmp_path_factory):
    missing = Host.missing_tools()
    require(not missing, f"the lab needs {', '.join(missing)}; run tools/setup")
    host = Host.start(tmp_path_factory.mktemp("lab"), kvmprof_path, seconds=3600)
    yield host
    host.stop()


@pytest.fixture(scope="session")
def guest_root(compile_program, tmp_path_factory):
    """Files of both guests: the workload without frame pointers, static and with its libraries."""
    root = tmp_path_factory.mktemp("root")
    build = partial(compile_program, "guest_workload", "-fomit-frame-pointer")
    files = {"/opt/static": build("-static"), "/opt/dynamic": build()}
    libraries = subprocess.check_output(["ldd", build()], text=True)
    files.update((path, path) for path in re.findall(r"\s(/\S+)", libraries))
    for path, source in files.items():
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / path[1:])
    return root


@pytest.fixture(scope="session")
def changing_code(compile_program):
    return compile_program("changing_code", "-static", "-pthread")


@pytest.fixture(scope="session")
def guests(host, guest_root, changing_code):
    """Two idle guests with different kernels: on Debian 12, Linux 6.1 and 6.12.

    The second has a third of its RAM above 4 GiB, and its user page tables lack the kernel.
    """
    files = {str(path.relative_to(guest_root)): path
             for path in guest_root.rglob("*") if path.is_file()}
    files["changing_code"] = changing_code
    stock = Guest.start(host, "stock", files=files)
    newer = Guest.start(host, "newer", kernel="newer", vcpus=2, machine="q35", memory="3G",
                        append="pti=on", modules=["dummy", "loop", "nls_utf8"], files=files)
    stock.wait_until_ready()
    newer.wait_until_ready()
    # Addresses cannot tell two kernels apart when KASLR happens to put them in one place.
    while kernel_texts_overlap(stock, newer):
        newer.reboot()
    return stock, newer


def kernel_texts_overlap(*guests):
    addresses = [Symbols(guest.kallsyms.read_text()).addresses for guest in guests]
    return max(a["_stext"] for a in addresses) < min(a["_etext"] for a in addresses)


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
