"""Containers in a lab guest, made as Docker makes them. The guest needs the module `overlay`."""

import hashlib
import re
import shlex
import shutil
import subprocess
from pathlib import Path


def install(root, path, source):
    """Copies a program to `path` under `root`, and the libraries that it needs to their places."""
    libraries = subprocess.run(["ldd", source], text=True, capture_output=True).stdout
    files = {path: source, **{each: each for each in re.findall(r"\s(/\S+) \(", libraries)}}
    for inside, outside in files.items():
        target = root / Path(inside).relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(outside, target)


class Container:
    """Runs shell code with its own pids and mounts, on an overlay over the guest's folder `image`.

    The image needs /busybox. What the code prints goes to the guest's file `log`.
    """

    def __init__(self, guest, name, image, code):
        self.guest = guest
        self.id = hashlib.sha256(f"{guest.name} {name}".encode()).hexdigest()
        self.folder = f"/run/containers/{name}"
        self.log = f"{self.folder}/log"
        self.root = f"{self.folder}/merged"
        self.cgroup = f"{self.folder}/cgroup/system.slice/docker-{self.id}.scope"
        enter = (f"echo 0 > {self.cgroup}/cgroup.procs; cd {self.root}; mount -t proc proc proc; "
                 "mount --bind /dev dev; mount --move . /; "
                 f"exec chroot . /busybox sh -c {shlex.quote(code)}")
        guest.run(f"""set -e; mkdir -p {self.folder}; cd {self.folder}
            mkdir -p cgroup work merged diff/proc diff/dev diff/tmp
            mount -t cgroup2 none cgroup; mkdir -p {self.cgroup}
            mount -t overlay -o lowerdir={image},upperdir=diff,workdir=work overlay merged
            unshare -mpf sh -ec {shlex.quote(enter)} > log 2>&1 &""")

    def wait_for(self, line, seconds=60):
        self.guest.run(f"until grep -qx {line} {self.log}; do sleep 0.2; done", timeout=seconds)

    def first_pid(self):
        """What the guest calls the container's process 1."""
        return min(map(int, self.guest.run(f"cat {self.cgroup}/cgroup.procs").stdout.split()))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.guest.run(f"""echo 1 > {self.cgroup}/cgroup.kill; cd {self.folder}
            umount -l merged cgroup && rm -r {self.folder}""")
