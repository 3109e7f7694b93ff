"""The settings with which libguestfs runs on a machine that has no KVM and no kernel's package."""

import os
import shutil
import subprocess
from pathlib import Path

from kvmlab import fetch_kernel


def guestfs_environment(require):
    require(shutil.which("guestfish"), "libguestfs is not installed; run tools/setup matrix")
    require(Path("/lib/modules").is_dir(), "supermin needs /lib/modules, which may be empty")
    kernel = fetch_kernel("stock")
    return {"LIBGUESTFS_BACKEND": "direct", "LIBGUESTFS_BACKEND_SETTINGS": "force_tcg",
            "SUPERMIN_KERNEL": str(kernel.image),
            "SUPERMIN_MODULES": str(kernel.root / "lib/modules" / kernel.release)}


def guestfs_settings_in_lab(require, host):
    """Shell assignments for the lab's host, which gets a finished appliance and runs it in KVM."""
    folder = host.shared / "guestfs"
    folder.mkdir()
    subprocess.run(["supermin", "--build", "--copy-kernel", "-f", "ext2", "--host-cpu", "x86_64",
                    "-o", folder / "appliance", *Path("/usr/lib").glob("*/guestfs/supermin.d")],
                   env=os.environ | guestfs_environment(require), check=True)
    (folder / "appliance/README.fixed").touch()
    return (f"LIBGUESTFS_PATH={folder}/appliance LIBGUESTFS_BACKEND=direct "
            "LIBGUESTFS_CACHEDIR=/dev/shm TMPDIR=/dev/shm XDG_CACHE_HOME=/dev/shm")
