"""Stock kernels of this distribution or of Debian, downloaded once for all checkouts."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .debian import cached, foreign_lists, output_of, unpack


@dataclass(frozen=True)
class Kernel:
    root: Path
    release: str

    @property
    def image(self) -> Path:
        return self.root / f"boot/vmlinuz-{self.release}"

    def module_files(self, names: list[str]) -> list[Path]:
        """The files of these modules and of those that they need, in the order to load them."""
        listing = output_of("/sbin/modprobe", "--dirname", self.root, "--set-version", self.release,
                            "--config", os.devnull, "--show-depends", "--all", *names)
        return [Path(path) for path in dict.fromkeys(re.findall(r"(?m)^insmod (\S+)", listing))]


def fetch_kernel(name: str) -> Kernel:
    """`name` is "stock", "newer", a kernel package, or SUITE/PACKAGE for another Debian suite's."""
    suite, _, package = name.rpartition("/")
    if not suite:
        return _cached(name, lambda root: _unpack(_find_packages(name), root))
    return _cached(name.replace("/", "_"), partial(_download_foreign, package, [], suite=suite))


def fetch_i386_kernel(package: str) -> Kernel:
    """With a static busybox in its tree."""
    return _cached(package,
                   partial(_download_foreign, package, ["busybox-static"], architecture="i386"))


def _download_foreign(package: str, extras: list[str], root: Path, *, suite: str = "",
                      architecture: str = "amd64") -> None:
    with foreign_lists([suite] if suite else [], architecture) as options:
        if not (packages := _kernel_parts(package, options)):
            raise FileNotFoundError(f"apt offers no {package} for {suite or architecture}")
        _unpack([*packages, *extras], root, options)


def _cached(name: str, download: Callable[[Path], None]) -> Kernel:
    return _kernel_in(cached(f"kernels/{name}", download))


def _find_packages(name: str) -> list[str]:
    # Metapackages, since the real ones are renamed with each update: Debian's, then Ubuntu's.
    version = platform.freedesktop_os_release().get("VERSION_ID")
    stock = ["linux-image-amd64", "linux-image-generic"]
    newer = ["linux-image-6.12-amd64", f"linux-image-generic-hwe-{version}", *stock]
    candidates = {"stock": stock, "newer": newer}.get(name, [name])
    for package in candidates:
        if packages := _kernel_parts(package):
            return packages
    raise FileNotFoundError(f"apt offers no {' or '.join(candidates)}; try apt-get update")


def _kernel_parts(package: str, apt_options: Sequence[str] = ()) -> list[str]:
    """The package and the image and module packages that it needs; nothing if apt lacks it."""
    parts = [package]
    for part in parts:
        listing = subprocess.run(["apt-cache", *apt_options, "depends", part], capture_output=True,
                                 text=True, env={**os.environ, "LC_ALL": "C"}).stdout
        if not listing.startswith(part + "\n"):
            return []
        needed = re.findall(r"Depends: (linux-(?:image|binary|modules|base)-\S+)", listing)
        parts += [name for name in needed if name not in parts and "unsigned" not in name]
    return parts


def _unpack(packages: list[str], tree: Path, apt_options: Sequence[str] = ()) -> None:
    print(f"lab: downloading {' '.join(packages)}", file=sys.stderr)
    unpack(packages, tree, apt_options)
    if not (tree / "lib").exists():
        (tree / "lib").symlink_to("usr/lib")
    # The newest packages have their image among the modules, and a script copies it.
    for image in tree.glob("lib/modules/*/vmlinuz"):
        (tree / "boot").mkdir(exist_ok=True)
        image.rename(Kernel(tree, image.parent.name).image)
    output_of("/sbin/depmod", "--basedir", tree, _kernel_in(tree).release)


def _kernel_in(root: Path) -> Kernel:
    return Kernel(root, next(root.glob("boot/vmlinuz-*")).name.removeprefix("vmlinuz-"))
