"""What is read without -i when standard input is a pipe."""

import os
from pathlib import Path

import pytest

from support.tool import Tool

PLAIN = Path(__file__).parents[1] / "data/format-1/plain.data"
READERS = {"report": "perf.data", "script": "perf.data", "annotate": "perf.data",
           "export --format folded": "perf.data", "evlist": "perf.data",
           "buildid-list": "perf.data", "kvm --host report": "perf.data.kvm",
           "kvm buildid-list": "perf.data.guest"}


@pytest.fixture(scope="module")
def stream(kvmprof_path, tmp_path_factory):
    recorder = Tool(kvmprof_path, tmp_path_factory.mktemp("stream"))
    return recorder(*"record -N -e page-faults:u -c 20 -o - true".split(), text=False).stdout


@pytest.fixture
def pipe():
    """Its ends. The writer stays, so whoever reads too much blocks."""
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as reader, open(writer, "wb", buffering=0) as writer:
        yield reader, writer


@pytest.mark.parametrize("command", [*READERS, "exits report", "kvm stat report"])
def test_without_the_file_the_pipe_is_read(kvmprof, stream, command):
    named = kvmprof(*command.split(), "-i", "-", input=stream, status=None)
    assert kvmprof(*command.split(), input=stream, status=None) == named


@pytest.mark.parametrize("command, name", READERS.items())
def test_beside_the_file_the_pipe_is_left_alone(kvmprof, tmp_path, pipe, stream, command, name):
    (tmp_path / name).symlink_to(PLAIN)
    pipe[1].write(stream[:100])
    beside = kvmprof(*command.split(), stdin=pipe[0], status=None)
    alone = kvmprof(*command.split(), status=None)
    assert (beside.stdout, beside.returncode) == (alone.stdout, alone.returncode)
    assert "-i -" in beside.stderr and "-i -" not in alone.stderr
    assert pipe[0].read(200) == stream[:100]


def test_a_silent_pipe_beside_the_file_is_not_waited_for(kvmprof, tmp_path, pipe):
    (tmp_path / "perf.data").symlink_to(PLAIN)
    (tmp_path / "perf.data.old").symlink_to(PLAIN)
    assert "-i -" in kvmprof("evlist", stdin=pipe[0]).stderr
    for line in ("evlist -i perf.data", "kvm -i perf.data buildid-list", "diff perf.data"):
        assert "-i -" not in kvmprof(*line.split(), stdin=pipe[0]).stderr


def test_a_pipe_with_other_text_is_neither_read_nor_mentioned(kvmprof, tmp_path, pipe):
    pipe[1].write(b"the next line of a loop\n")
    assert "cannot open perf.data" in kvmprof("evlist", stdin=pipe[0], status=1).stderr
    assert "cannot open perf.data" in kvmprof("evlist", input="", status=1).stderr
    (tmp_path / "perf.data").symlink_to(PLAIN)
    assert kvmprof("evlist", stdin=pipe[0]).stderr == ""
    assert pipe[0].read(100) == b"the next line of a loop\n"
