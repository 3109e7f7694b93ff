"""A guest with a distribution's services, read with nothing supplied, against its whole disk."""

import os
import shutil
from collections import defaultdict

import pytest

from kvmlab.tenant import DISK, has_disk, running_tenant
from support.guestfs import guestfs_environment
from support.parse import script_samples
from support.truth import KERNEL_HALF

SECONDS = 30


@pytest.fixture(scope="module")
def recording(host, require):
    require(has_disk() or os.geteuid() == 0 and shutil.which("mmdebstrap"),
            "needs root and mmdebstrap")
    with running_tenant(host):
        host.run(f"""kvmprof record -N --vm web1 --call-graph dwarf -o /dev/shm/tenant.data \
            -- sleep {SECONDS} && mv /dev/shm/tenant.data .""")
    return host.shared / "tenant.data"


@pytest.fixture
def stacks(recording, kvmprof):
    """By command: the frames of each sample in user space, with nothing and with all files."""
    def read(*options):
        shown = kvmprof("script", "-i", recording, "--vm", "web1", "--no-inline", *options)
        return [(sample.comm, [frame for frame in sample.frames if frame.ip < KERNEL_HALF])
                for sample in script_samples(shown.stdout)]

    found = defaultdict(list)
    whole = read(f"--guestroot=web1={DISK}/root")
    for (comm, alone), (_, true) in zip(read(), whole, strict=True):
        if true:
            found[comm].append((alone, true))
    return found


def test_no_frame_or_name_is_wrong_and_exported_functions_are_named(stacks):
    for pairs in stacks.values():
        for alone, true in pairs:
            assert len(alone) <= len(true)
            for frame, right in zip(alone, true):
                # Only the container's program has a .symtab, which its guest has never read.
                may_lack = right.dso == "/app/worker" and frame.symbol == "[unknown]"
                assert frame == right or may_lack and frame.ip == right.ip


@pytest.mark.parametrize("comm", ["nginx", "postgres"])
def test_nine_of_ten_stacks_are_those_that_all_files_give(stacks, comm):
    same = [true for alone, true in stacks[comm] if alone == true]
    print(f"{comm}: {len(same)} of {len(stacks[comm])} stacks")
    assert len(same) >= max(100, 0.9 * len(stacks[comm]))
    assert sum("main" in [frame.symbol for frame in true] for true in same) >= 0.85 * len(same)


def test_the_containers_program_is_found_under_the_guests_root(stacks):
    assert sum(true[0].symbol == "spin_leaf" for _, true in stacks["worker"]) >= 20


def test_the_disk_gives_what_its_unpacked_files_give(recording, kvmprof, require):
    def read(root, **settings):
        return script_samples(kvmprof("script", "-i", recording, "--vm", "web1",
                                      f"--guestroot=web1={DISK / root}", **settings).stdout)

    samples = read("disk.qcow2", env=guestfs_environment(require), timeout=600)
    assert [each.frames for each in samples] == [each.frames for each in read("root")]
    assert sum(each.comm == "worker" and "spin_leaf" in each.stack for each in samples) >= 20


def test_python_functions_have_their_names(stacks):
    through = sum(any("py::build_report" in frame.symbol for frame in alone)
                  for alone, _ in stacks["python3"])
    print(f"python3: {through} of {len(stacks['python3'])} stacks")
    assert through >= max(50, 0.5 * len(stacks["python3"]))


def test_the_recording_grows_by_under_10_mb(recording):
    contents = recording.read_bytes()
    size, position = 0, 0
    # Extensions of kinds 14 to 17, whose size stands before the magic number.
    while (position := contents.find(b"KVMPROF!\x01\x00", position + 1)) > 0:
        if 14 <= contents[position + 10] <= 17:
            size += int.from_bytes(contents[position - 2:position], "little")
    print(f"files and code take {size / 1e6:.1f} MB")
    assert 1e6 < size < 10e6
