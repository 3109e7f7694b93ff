"""A kernel that no package offers, and that the user has built."""

from pathlib import Path

from .debian import CACHE


def adopt_kernel(root: Path) -> str:
    """Returns the name under which the lab knows it from now on.

    `root` has `boot/vmlinuz-RELEASE` and `lib/modules/RELEASE`, as a package of a kernel has.
    """
    images = list(root.glob("boot/vmlinuz-*"))
    if len(images) != 1:
        raise FileNotFoundError(f"{root}/boot must have one vmlinuz-RELEASE")
    link = CACHE / "kernels" / images[0].name.replace("vmlinuz", "built", 1)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(root.resolve())
    return link.name
