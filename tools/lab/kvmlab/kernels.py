"""Stock kernels of this distribution or of Debian, downloaded once for all checkouts."""

import fcntl
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kvmprof/kernels"
APT_GET = ["apt-get", "-qq", "-oAPT::Sandbox::User=root"]
DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"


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
    """With lists of its own, so that the system's apt learns of no other suite or architecture."""
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        Path(folder, "lists/partial").mkdir(parents=True)
        options = [f"-oAPT::Architecture={architecture}", f"-oAPT::Architectures={architecture}",
                   f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}",
                   f"-oDir::State::status={os.devnull}"]
        if suite:
            sources = Path(folder, "sources.list")
            sources.write_text(f"deb [signed-by={DEBIAN_KEYS}] {_debian_mirror()} {suite} main\n")
            options += [f"-oDir::Etc::SourceList={os.devnull}", f"-oDir::Etc::SourceParts={folder}"]
        _output(*APT_GET, *options, "update")
        if not (packages := _kernel_parts(package, options)):
            raise FileNotFoundError(f"apt offers no {package} for {suite or architecture}")
        _unpack([*packages, *extras], root, options)


def _debian_mirror() -> str:
    mirrors = _output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian",
                      "Label: Debian").split()
    if not mirrors:
        raise FileNotFoundError("apt knows no mirror of Debian; on Debian, try apt-get update")
    return mirrors[0]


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
        needed = re.findall(r"Depends: (linux-(?:image|binary|modules|base)-\S+)", listing)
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
        # The newest packages have their image among the modules, and a script copies it.
        for image in tree.glob("lib/modules/*/vmlinuz"):
            (tree / "boot").mkdir(exist_ok=True)
            image.rename(Kernel(tree, image.parent.name).image)
        _output("/sbin/depmod", "--basedir", tree, _kernel_in(tree).release)
        tree.rename(root)


def _kernel_in(root: Path) -> Kernel:
    return Kernel(root, next(root.glob("boot/vmlinuz-*")).name.removeprefix("vmlinuz-"))


def _output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
