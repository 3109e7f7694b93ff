"""What a running process holds open."""

import os
from contextlib import suppress
from pathlib import Path


def open_files(pid):
    """As /proc names them. One that is closed during the listing is left out."""
    names = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            names.append(os.readlink(link))
    return names
