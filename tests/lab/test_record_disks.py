"""`record --guest-disks` on a real VM. A stand-in for libguestfs serves a folder as its disk."""

import shutil
import subprocess

from kvmlab import Guest, build_program
from support.parse import script_samples


def test_the_file_is_completed_or_else_kept(host, compile_program, kvmprof, installed_perf,
                                            tmp_path):
    folder = host.shared / "disks"
    (folder / "root").mkdir(parents=True)
    shutil.copy(compile_program("folder_guestfs", "-shared", "-fPIC"), folder / "libguestfs.so.0")
    (folder / "disk").write_text(f"{folder}/root\n".ljust(512))
    # Only the disk has the names.
    subprocess.run(["strip", "-o", tmp_path / "stripped",
                    build_program("guest_workload", folder / "root")], check=True)
    guest = Guest.start(host, "disked", files={"guest_workload": tmp_path / "stripped"},
                        qemu=["-drive", f"file={folder}/disk,format=raw,if=none"])

    def record(name, setting, status):
        return host.run(f"""XDG_CACHE_HOME=/dev/shm/{name} LD_LIBRARY_PATH={folder} {setting} \
            GUESTFS_LOG={folder}/{name}.log kvmprof record -N --vm disked -g -z --guest-disks \
            -o {folder}/{name} -- sleep 1""", status=status).stderr

    def names(name):
        samples = script_samples(kvmprof("script", "-i", folder / name).stdout)
        shown = installed_perf("script", "-i", folder / name, "--guestkallsyms", "/dev/null",
                               "--no-inline")
        assert len(script_samples(shown.stdout)) == len(samples)
        return [frame.symbol for sample in samples for frame in sample.frames[:1]
                if frame.dso == "/guest_workload"]

    try:
        guest.run("true", timeout=300)
        with guest.working():
            assert "added 1 file" in record("whole", "", 0)
            assert "the recording is kept" in record("bare", "GUESTFS_DIES=1", 1)
    finally:
        guest.stop()
    assert (folder / "whole.log").read_text() == "disk raw ro\nlaunch\n"
    assert "spin_leaf" in names("whole") and "[unknown]" not in names("whole")
    assert set(names("bare")) == {"[unknown]"}
    assert "record -N" in kvmprof("report", "--header-only", "-i", folder / "whole").stdout
