"""Builds the project's test programs for guests, which have no C library."""

import subprocess
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[3]


def build_program(name: str, folder: Path, *flags: str) -> Path:
    program = folder / name
    subprocess.run(["cc", "-O1", "-g", "-static", "-fno-omit-frame-pointer", *flags,
                    "-o", program, PROJECT / f"tests/programs/{name}.c"], check=True)
    return program
