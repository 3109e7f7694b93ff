"""What kvmprof says of a running guest, held against what that guest says of itself."""

import shutil
import subprocess

from .parse import script_samples
from .truth import KERNEL_HALF, Symbols
from .workload_stacks import OUTER, WORKLOAD_ADDRESS

# What kvmprof is run through: nothing, or what keeps KVM's memslots from it.
WAYS = {"memslots": [], "inferred": [
    "unshare", "--mount", "sh", "-c", 'mount --bind /dev/null /proc/kcore && exec "$@"', "-"]}
READING = ["vfs_read", "ksys_read", "do_syscall_64"]


def with_vmid_option(host, compile_program):
    """The wrapper under which QEMU takes Proxmox's -id."""
    library = shutil.copy(compile_program("accept_vmid", "-shared", "-fPIC"), host.shared)
    return ["env", f"LD_PRELOAD={library}"]


def read_symbols(host, vm, wrapper=()):
    result = host.run([*wrapper, "kvmprof", "guest", "kallsyms", vm])
    assert result.stderr == ""
    return result.stdout.splitlines()


def own_symbols(kallsyms):
    """The kernel also lists code that it generates, which belongs to no module."""
    return [line for line in kallsyms.read_text().splitlines()
            if not line.endswith(("[bpf]", "[__builtin__ftrace]"))]


def assert_workload_is_seen(kvmprof, path, vm, folder):
    """Its samples have the names of the kallsyms in `folder`, and the stacks of its source."""
    kernel = Symbols((folder / "kallsyms").read_text())
    program = Symbols(subprocess.check_output(["nm", folder / "guest_workload"], text=True))
    samples = script_samples(
        kvmprof("script", "-i", path, "--vm", vm, "--comms", "guest_workload").stdout)

    def user_stack(sample):
        return [program.names_at(WORKLOAD_ADDRESS + frame.ip)[0]
                for frame in sample.frames if frame.dso == "/guest_workload"]

    frames = [frame for sample in samples for frame in sample.frames if frame.ip >= KERNEL_HALF]
    misnamed = [frame for frame in frames if frame.symbol not in kernel.names_at(frame.ip)]
    whole = [sample for sample in samples if user_stack(sample)[-3:] == OUTER]
    reading = [sample.stack for sample in samples if "get_random_bytes_user" in sample.stack]
    print(f"{len(whole)} of {len(samples)} stacks are whole, {len(reading)} in read(2); "
          f"{len(misnamed)} of {len(frames)} kernel frames are misnamed")
    assert not misnamed
    assert len(whole) >= max(50, 0.9 * len(samples))
    assert any(user_stack(sample)[:2] == ["spin_leaf", "compute"] for sample in whole)
    assert reading and all([name for name in stack if name in READING] == READING
                           for stack in reading)
