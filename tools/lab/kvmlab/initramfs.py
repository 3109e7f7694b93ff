"""The root file system of the emulated host and of the guests: busybox, modules and init.sh."""

import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .kernels import Kernel

DECOMPRESSORS = {".ko": ["cat"], ".xz": ["xz", "-dc"], ".zst": ["zstd", "-dc"]}


def write_initramfs(output: Path, kernel: Kernel, modules: list[str], setup: str,
                    files: Mapping[str, Path]) -> None:
    """`setup` is shell code to run at boot. `files` maps paths inside to files outside."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        root.chmod(0o755)
        for name in ("dev", "etc", "modules", "proc", "root", "run", "sys", "tmp", "usr"):
            (root / name).mkdir()
        (root / "tmp").chmod(0o1777)
        (root / "setup").write_text(setup)
        always = {"init": Path(__file__).with_name("init.sh"), "busybox": Path("/bin/busybox")}
        for name, source in {**always, **files}.items():
            target = root / name.lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
        for index, module in enumerate(kernel.module_files(["virtio_console", *modules])):
            decompress_module(module, root / f"modules/{index:03}.ko")

        names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
        with output.open("wb") as archive:
            subprocess.run(["cpio", "--create", "--format=newc", "--owner=0:0", "--quiet"],
                           cwd=root, input=names.encode(), stdout=archive, check=True)


def decompress_module(module: Path, output: Path) -> None:
    """Done outside, since under emulation it takes many times as long."""
    with output.open("wb") as file:
        subprocess.run([*DECOMPRESSORS[module.suffix], module], stdout=file, check=True)
