"""Node and Java in containers on a guest's disk, and `record --guest-disks` with libguestfs."""

import bisect
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from kvmlab import Guest, build_program
from kvmlab.programs import PROJECT
from support.containers import Container, install
from support.guestfs import guestfs_settings_in_lab
from support.parse import script_samples
from support.truth import KERNEL_HALF

PROGRAMS = PROJECT / "tests/programs"
NODE = "cd /tmp; /node --perf-basic-prof --no-turbo-inlining /busy_script.js"
JAVA = """export LD_LIBRARY_PATH=/jdk/lib
    /jdk/bin/java -XX:+PreserveFramePointer -XX:+UseSerialGC -XX:TieredStopAtLevel=1 \
        -XX:CompileCommand=dontinline,BusyClass::* -cp / BusyClass > /tmp/out &
    until grep -q warm /tmp/out; do sleep 1; done
    /jdk/bin/jcmd $! Compiler.perfmap; echo warm; wait"""


@pytest.fixture(scope="module")
def root(require, tmp_path_factory):
    """The disk's files. The guests mount it at /disk."""
    require(shutil.which("node") and shutil.which("javac"), "run tools/setup matrix")
    root = tmp_path_factory.mktemp("root")
    (root / "disk").symlink_to(".")
    image, jdk = root / "image", Path(shutil.which("javac")).resolve().parents[1]
    install(image, "/busybox", "/bin/busybox")
    install(image, "/node", shutil.which("node"))
    # Debian's Node.js loads parts of itself from there.
    for folder in "acorn", "acorn-walk", "cjs-module-lexer", "undici":
        if (source := Path("/usr/share/nodejs", folder)).exists():
            shutil.copytree(source, image / source.relative_to("/"), ignore_dangling_symlinks=True)
    shutil.copy(PROGRAMS / "busy_script.js", image)
    shutil.copytree(jdk, image / "jdk", ignore=lambda folder, names: [
        name for name in names if name == "jmods" or not os.path.exists(f"{folder}/{name}")])
    for library in "lib/libjli.so", "lib/server/libjvm.so":
        install(image, f"/jdk/{library}", jdk / library)
    subprocess.run(["javac", "-d", image, PROGRAMS / "BusyClass.java"], check=True)
    build_program("guest_workload", image)
    return root


@pytest.fixture(scope="module")
def guests(host, root):
    disk = host.shared / "disk.raw"
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", root, disk, "800M"],
                   check=True)
    started = {name: Guest.start(host, name, kernel=name, memory="768M",
                                 modules=["overlay", "ext4", "crc32c_generic", "virtio_blk"],
                                 qemu=["-drive", f"file={disk},format=raw,if=virtio,readonly=on"])
               for name in ("stock", "newer")}
    for guest in started.values():
        guest.run("mkdir /disk; mount -t ext4 -o ro /dev/vda /disk", timeout=300)
    return started


@pytest.fixture
def stacks(kvmprof, tmp_path):
    """Of each sample in a guest, the frames of the kernel or else those of the program."""
    def read(path, vm, *options, in_kernel=False):
        # The guests have this machine's libraries, which an empty --symfs hides.
        shown = kvmprof("script", "-i", path, "--vm", vm, "--no-inline",
                        *(options or [f"--symfs={tmp_path}"]))
        return [[frame for frame in sample.frames if (frame.ip >= KERNEL_HALF) == in_kernel]
                for sample in script_samples(shown.stdout)]
    return read


def name_in_map(lines, address):
    start, size, name = lines[bisect.bisect(lines, address, key=lambda line: line[0]) - 1]
    return name if start <= address < start + size else None


@pytest.mark.parametrize("vm, code, outermost", [
    ("stock", NODE, "_start"), ("newer", JAVA, "ThreadJavaMain")], ids=["node", "java"])
def test_generated_code_has_its_names_and_stacks_go_on(host, guests, root, stacks, vm, code,
                                                       outermost):
    path = host.shared / f"{vm}.data"
    with Container(guests[vm], "runtime", "/disk/image", code) as container:
        container.wait_for("warm", seconds=600)
        # It ends while the runtime's large file is being copied.
        host.run(f"kvmprof record -N --vm {vm} --call-graph dwarf -o {path} -- sleep 2")
        text = guests[vm].run(f"cat {container.root}/tmp/perf-*.map").stdout
    jit_map = sorted((int(start, 16), int(size, 16), name)
                     for start, size, name in (line.split(" ", 2) for line in text.splitlines()))

    alone, whole = stacks(path, vm), stacks(path, vm, f"--guestroot={root}")
    complete = 0
    for frames, true in zip(alone, whole, strict=True):
        assert [frame.ip for frame in frames] == [frame.ip for frame in true[:len(frames)]]
        names = [frame.symbol for frame in frames]
        for frame in frames:
            if frame.dso == "//anon":
                assert frame.symbol == name_in_map(jit_map, frame.ip)
        complete += (len(frames) == len(true) and outermost in names
                     and "checksum" in names[0] and "buildReport" in names[1])
    print(f"{complete} of {len(alone)} stacks")
    assert complete >= max(30, 0.8 * len(alone))
    # The last samples have the kernel's names too.
    in_kernel = [frames[0].dso for frames in stacks(path, vm, in_kernel=True) if frames]
    assert "[unknown]" not in in_kernel


def test_record_takes_from_the_disk_what_memory_lacks(host, guests, stacks, require):
    settings = guestfs_settings_in_lab(require, host)
    guest, record = guests["newer"], "kvmprof record -N --vm newer -g"
    with Container(guest, "workload", "/disk/image", "/guest_workload /tmp/rounds") as container:
        guest.run(f"until [ -s {container.root}/tmp/rounds ]; do sleep 0.2; done; "
                  "echo 1 > /proc/sys/vm/drop_caches")
        host.run(f"{record} -o memory.data -- sleep 1")
        job = host.spawn(f"{settings} {record} --guest-disks -o disk.data -- "
                         "sh -c 'sleep 1; touch sampled'")
        host.run(f"until [ -e sampled -o -e {job.folder}/status ]; do sleep 0.2; done")
    assert "added 1 file" in job.wait(timeout=900).stderr

    def names(file):
        return {frame.symbol for frames in stacks(host.shared / file, "newer")
                for frame in frames if frame.dso == "/guest_workload"}

    assert names("memory.data") == {"[unknown]"}
    assert {"spin_leaf", "compute", "run_round", "main"} <= names("disk.data")
