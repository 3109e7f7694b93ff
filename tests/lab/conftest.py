"""One lab, with two guests, for all tests in this folder."""

import re
import shutil
import subprocess
from functools import partial

import pytest

from kvmlab import Guest
from support.lab import *  # noqa: F401, F403 (fixtures and hooks)
from support.truth import Symbols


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
