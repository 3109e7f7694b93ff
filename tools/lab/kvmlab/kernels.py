"""The distribution's stock kernels, downloaded once into a cache that all checkouts share."""

import fcntl
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kvmprof/kernels"
APT_GET = ["apt-get", "-qq", "-oAPT::Sandbox::User=root"]


@dataclass(frozen=True)
class Kernel:
    root: Path
    release: str

    @property
    def image(self) -> Path:
        return self.root / f"boot/vmlinuz-{self.release}"

    def module_files(self, names: list[str]) -> list[Path]:
        """The files of these modules and of those that they need, in the order to load them."""
        listing = _output("/sbin/modprobe", "--dirname", self.root, "--set-version", self.release,
                          "--config", os.devnull, "--show-depends", "--all", *names)
        return [Path(path) for path in dict.fromkeys(re.findall(r"(?m)^insmod (\S+)", listing))]


def fetch_kernel(name: str) -> Kernel:
    """`name` is "stock", "newer" or the name of a kernel package."""
    return _cached(name, lambda root: _unpack(_find_packages(name), root))


def fetch_i386_kernel(package: str) -> Kernel:
    """With a static busybox in its tree. The system's own apt learns nothing of i386."""
    def download(root: Path) -> None:
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            Path(folder, "partial").mkdir()
            options = ["-oAPT::Architecture=i386", "-oAPT::Architectures=i386",
                       f"-oDir::State::Lists={folder}", f"-oDir::Cache={folder}",
                       f"-oDir::State::status={os.devnull}"]
            _output(*APT_GET, *options, "update")
            if not (packages := _kernel_parts(package, options)):
                raise FileNotFoundError(f"apt offers no {package} for i386")
            _unpack([*packages, "busybox-static"], root, options)

    return _cached(package, download)


def _cached(name: str, download: Callable[[Path], None]) -> Kernel:
    CACHE.mkdir(parents=True, exist_ok=True)
    root = CACHE / name
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            download(root)
    return _kernel_in(root)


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
        needed = re.findall(r"Depends: (linux-(?:image|binary|modules)-\S+)", listing)
        parts += [name for name in needed if name not in parts and "unsigned" not in name]
    return parts


def _unpack(packages: list[str], root: Path, apt_options: Sequence[str] = ()) -> None:
    print(f"lab: downloading {' '.join(packages)} to {root}", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        subprocess.run([*APT_GET, *apt_options, "download", *packages], cwd=folder, check=True)
        tree = Path(folder, "tree")
        for archive in Path(folder).glob("*.deb"):
            _output("dpkg-deb", "--extract", archive, tree)
        if not (tree / "lib").exists():
            (tree / "lib").symlink_to("usr/lib")
        _output("/sbin/depmod", "--basedir", tree, _kernel_in(tree).release)
        tree.rename(root)


def _kernel_in(root: Path) -> Kernel:
    return Kernel(root, next(root.glob("boot/vmlinuz-*")).name.removeprefix("vmlinuz-"))


def _output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
