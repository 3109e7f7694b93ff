"""The two guests that lab tests share, with their files."""

from functools import partial

import pytest

from kvmlab import Guest
from support.containers import install
from support.truth import Symbols
from support.waits import waiting_tasks_files


@pytest.fixture(scope="session")
def guest_root(compile_program, tmp_path_factory):
    """Files of both guests: the workload without frame pointers, static and with its libraries."""
    root = tmp_path_factory.mktemp("root")
    build = partial(compile_program, "guest_workload", "-fomit-frame-pointer")
    install(root, "/opt/static", build("-static"))
    install(root, "/opt/dynamic", build())
    return root


@pytest.fixture(scope="session")
def container_image(compile_program, compile_go, tmp_path_factory):
    """The folder /image of both guests."""
    image = tmp_path_factory.mktemp("image")
    install(image, "/busybox", "/bin/busybox")
    install(image, "/unwind_cases",
            compile_program("unwind_cases", "-pthread", "-fomit-frame-pointer"))
    install(image, "/go_spinner", compile_go("go_spinner", "-ldflags=-s -w"))
    return image


@pytest.fixture(scope="session")
def changing_code(compile_program):
    return compile_program("changing_code", "-static", "-pthread")


@pytest.fixture(scope="session")
def guests(host, guest_root, container_image, changing_code, compile_program):
    """Two idle guests with different kernels: on Debian 12, Linux 6.1 and 6.12.

    The first has a disk that gives 1 MiB a second.
    The second has a third of its RAM above 4 GiB, and its user page tables lack the kernel.
    """
    files = {f"{folder}/{path.relative_to(root)}": path
             for folder, root in (("", guest_root), ("/image", container_image))
             for path in root.rglob("*") if path.is_file()}
    files["changing_code"] = changing_code
    files |= waiting_tasks_files(compile_program)
    slow_disk = "driver=null-co,read-zeroes=on,if=virtio,throttling.bps-total=1048576"
    stock = Guest.start(host, "stock", modules=["overlay", "virtio_blk"], files=files,
                        qemu=["-drive", slow_disk])
    newer = Guest.start(host, "newer", kernel="newer", vcpus=2, machine="q35", memory="3G",
                        append="pti=on", modules=["dummy", "loop", "nls_utf8", "overlay"],
                        files=files)
    stock.wait_until_ready()
    newer.wait_until_ready()
    # Addresses cannot tell two kernels apart when KASLR happens to put them in one place.
    while kernel_texts_overlap(stock, newer):
        newer.reboot()
    return stock, newer


def kernel_texts_overlap(*guests):
    addresses = [Symbols(guest.kallsyms.read_text()).addresses for guest in guests]
    return max(a["_stext"] for a in addresses) < min(a["_etext"] for a in addresses)
