"""Packages that are unpacked and never installed, and the cache that all checkouts share."""

import fcntl
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kvmprof"
APT_GET = ["apt-get", "-qq", "-oAPT::Sandbox::User=root"]
DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """The cache's folder `name`, which appears only when `fill` has made all of it."""
    root = CACHE / name
    root.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{root}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            with tempfile.TemporaryDirectory(dir=root.parent) as folder:
                fill(Path(folder, "tree"))
                Path(folder, "tree").rename(root)
    return root


@contextmanager
def foreign_lists(suites: Sequence[str] = (), architecture: str = "amd64") -> Iterator[list[str]]:
    """Options for apt, with which the system's apt learns of no other suite or architecture.

    Packages come from the first suite that has them; without suites, from the system's sources.
    """
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        Path(folder, "lists/partial").mkdir(parents=True)
        options = [f"-oAPT::Architecture={architecture}", f"-oAPT::Architectures={architecture}",
                   f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}",
                   f"-oDir::State::status={os.devnull}"]
        if suites:
            mirror = _debian_mirror()
            Path(folder, "sources.list").write_text("".join(
                f"deb [signed-by={DEBIAN_KEYS}] {mirror} {suite} main\n" for suite in suites))
            options += [f"-oDir::Etc::SourceList={os.devnull}", f"-oDir::Etc::SourceParts={folder}"]
        output_of(*APT_GET, *options, "update")
        yield [*options, *(f"-oAPT::Default-Release={suite}" for suite in suites[:1])]


def unpack(packages: Sequence[str], tree: Path, apt_options: Sequence[str] = ()) -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        subprocess.run([*APT_GET, *apt_options, "download", *packages], cwd=folder, check=True)
        for archive in Path(folder).glob("*.deb"):
            output_of("dpkg-deb", "--extract", archive, tree)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _debian_mirror() -> str:
    mirrors = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian",
                        "Label: Debian").split()
    if not mirrors:
        raise FileNotFoundError("apt knows no mirror of Debian; on Debian, try apt-get update")
    return mirrors[0]
