"""The settings with which libguestfs runs on a machine that has no KVM and no kernel's package."""

import shutil
from pathlib import Path

from kvmlab import fetch_kernel


def guestfs_environment(require):
    require(shutil.which("guestfish"), "libguestfs is not installed; run tools/setup matrix")
    require(Path("/lib/modules").is_dir(), "supermin needs /lib/modules, which may be empty")
    kernel = fetch_kernel("stock")
    return {"LIBGUESTFS_BACKEND": "direct", "LIBGUESTFS_BACKEND_SETTINGS": "force_tcg",
            "SUPERMIN_KERNEL": str(kernel.image),
            "SUPERMIN_MODULES": str(kernel.root / "lib/modules" / kernel.release)}
