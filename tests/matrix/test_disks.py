"""Real disk images, read through libguestfs. Each start of its appliance takes about 30 s."""

import hashlib
import os
import shutil
import subprocess

import pytest

from support.guest_recording import GuestRecording, Run
from support.guestfs import guestfs_environment
from support.parse import script_samples

WEB = 500
# Each file system has a program of its own, so that one start of the appliance tries them all.
PLACES = {"ext4_on_lvm": "/opt", "xfs_partition": "/xfs", "btrfs_on_a_raw_disk": "/btrfs"}
FSTAB = "/dev/vg/root / ext4\nLABEL=x /xfs xfs\nLABEL=b /btrfs btrfs\n/dev/sdz /gone ext4\n"
MAKE = """
    run
    part-init /dev/sda gpt
    part-add /dev/sda p 2048 133119
    part-add /dev/sda p 133120 -2048
    pvcreate /dev/sda1
    vgcreate vg /dev/sda1
    lvcreate root vg 48
    mkfs ext4 /dev/vg/root
    copy-device-to-device /dev/sdb /dev/sda2 sparse:true
    mount /dev/vg/root /
    copy-in root/bin root/etc root/opt root/xfs root/btrfs /
    mount /dev/sda2 /xfs
    copy-in xfs/app /xfs
"""


@pytest.fixture
def programs(compile_program):
    return {name: compile_program("unwind_cases", "-pthread", f"-Dspin={name}") for name in PLACES}


@pytest.fixture
def disks(programs, require, tmp_path):
    """A qcow2 image over a raw one with GPT, LVM and XFS, and a raw one that is all btrfs."""
    env = guestfs_environment(require)
    require(shutil.which("mkfs.xfs") and shutil.which("mkfs.btrfs"), "run tools/setup matrix")
    for folder in "root/bin", "root/etc", "root/opt", "root/xfs", "root/btrfs", "xfs", "btrfs":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "root/etc/fstab").write_text(FSTAB)
    for program, folder in zip(programs.values(), ["root/opt", "xfs", "btrfs"]):
        shutil.copy(program, tmp_path / folder / "app")
    subprocess.run("""
        truncate -s 400M base.raw; truncate -s 300M xfs.raw; truncate -s 128M data.img
        mkfs.xfs -q -L x xfs.raw; mkfs.btrfs -q -L b --rootdir btrfs data.img
        guestfish --format=raw -a base.raw -a xfs.raw
        qemu-img create -q -f qcow2 -F raw -b base.raw top.qcow2
    """, shell=True, check=True, cwd=tmp_path, env=os.environ | env, input=MAKE, text=True)
    return ["top.qcow2", "data.img"]


def test_every_file_system_is_read_while_qemu_has_the_disks(disks, programs, kvmprof, perf, require,
                                                            tmp_path):
    recording = None
    for space, (name, folder) in enumerate(PLACES.items(), 1):
        perf("record", "-N", "-B", "--no-bpf-event", "-e", "cpu-clock:u", "-o", "run.data",
             programs[name], "spin")
        run = Run(tmp_path / "run.data")
        recording = recording or GuestRecording(run, web=WEB)
        recording.map(WEB, space, run.maps_with(programs[name], path=f"{folder}/app"))
        recording.run(WEB, space, run.samples)
    recording.hostname(os.uname().nodename)
    recording.disks(WEB, [(f"{tmp_path}/top.qcow2", "qcow2"), (f"{tmp_path}/data.img", "raw")])
    recording.save(tmp_path / "perf.data")

    def contents():
        return [hashlib.sha1((tmp_path / disk).read_bytes()).digest() for disk in disks]

    # It holds the locks of a running VM, and answers once it does.
    with subprocess.Popen("qemu-system-x86_64 -machine none -display none -qmp stdio "
                          "-drive file=top.qcow2,if=none -drive file=data.img,format=raw,if=none"
                          .split(), cwd=tmp_path, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as vmm:
        try:
            assert b"QMP" in vmm.stdout.readline()
            before = contents()
            shown = kvmprof("script", "--guest-disks", env=guestfs_environment(require),
                            timeout=600)
            assert contents() == before
        finally:
            vmm.kill()
    named = {frame.symbol for sample in script_samples(shown.stdout) for frame in sample.frames}
    assert named >= set(PLACES), shown.stderr
    again = kvmprof("script", *(f"--guestroot=web={disk}" for disk in disks))
    assert again.stdout == shown.stdout and "libguestfs" not in again.stderr
