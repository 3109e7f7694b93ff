"""The recordings of data/guests, ready to read."""

import lzma
import shutil


def unpack_guest_recordings(data, folder):
    """Gives the folder one.data and two.data, beside the folders with their guests' files."""
    shutil.copytree(data / "guests", folder, dirs_exist_ok=True)
    for name in ("one", "two"):
        packed = (folder / name / "perf.data.xz").read_bytes()
        (folder / f"{name}.data").write_bytes(lzma.decompress(packed))
