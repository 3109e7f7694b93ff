"""Recordings of the first release, which every later one must read unchanged."""

import pytest

FIELDS = "comm,pid,tid,time,period,event,ip,sym,symoff,dso"
HOST = f"script --ns --no-inline -F {FIELDS} --kallsyms host.kallsyms"
# The shell is left out, since the reading machine may have its debug file.
GUEST = (f"script --ns --no-inline -F {FIELDS},guest_pid,guest_tid --guestroot web1=root "
         "--comms workload,kworker/0:1,:125")
COMMANDS = {
    "plain": HOST,
    "compressed": HOST,
    "pipe": HOST,
    "guest-stacks": GUEST,
    "guest-dwarf": GUEST,
    "exits": "exits report --sort vm,reason,sym --guestkallsyms guest.kallsyms",
}
SIGNS_OF_DAMAGE = ("skipped", "whole record", "too late")


@pytest.fixture
def folder(data):
    return data / "format-1"


def assert_unchanged(result, expected):
    assert result.stdout == expected.read_text()
    assert [sign for sign in SIGNS_OF_DAMAGE if sign in result.stderr] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_file_is_read_unchanged(kvmprof, folder, name):
    result = kvmprof(*COMMANDS[name].split(), "--symfs", "root", "-i", f"{name}.data", cwd=folder)
    assert_unchanged(result, folder / f"{name}.txt")


def test_pipe_is_read_unchanged_from_a_pipe(kvmprof, folder):
    result = kvmprof(*HOST.split(), "--symfs", "root", "-i", "-", cwd=folder,
                     input=(folder / "pipe.data").read_bytes())
    assert_unchanged(result, folder / "pipe.txt")
