"""`record --overwrite` and `--kcore`, which need a guest and /proc/kcore."""

import re

from support.parse import script_samples
from support.recording import summary
from support.truth import KERNEL_HALF, Symbols, raw_samples


def test_the_last_samples_of_a_guest_have_names(host, guests, kvmprof, installed_perf):
    guest = guests[0]
    path = host.shared / "flight.data"
    with guest.working():
        stderr = host.run(["kvmprof", "record", f"--vm={guest.name}", "-g", "--off-cpu", "-z", "-N",
                           "--all-cgroups", "--namespaces", "--overwrite", "-m4", "--kcore", "-o",
                           path, "sleep", "4"]).stderr
    counted = summary(stderr)
    assert "overwrote" in stderr
    # Waits that began before the window are repeated at its start, and are not counted.
    assert len(raw_samples(installed_perf, path)) >= counted.host + counted.guest > 0

    samples = script_samples(kvmprof("script", "-i", path, "--vm", guest.name).stdout)
    kernel = Symbols(guest.kallsyms.read_text())
    in_kernel = [sample.frames[0] for sample in samples
                 if sample.frames and sample.frames[0].ip >= KERNEL_HALF]
    assert in_kernel and all(frame.symbol in kernel.names_at(frame.ip) for frame in in_kernel)
    # A sample for which the vCPU was not held has neither a stack nor a task.
    held = [sample for sample in samples if len(sample.frames) > 1]
    assert held and not [sample for sample in held if sample.comm.startswith(":")]


def test_perf_takes_the_kernels_code_from_the_folder(host, installed_perf):
    """Only if that fits its symbols and modules, among which it would count a guest's."""
    path = host.shared / "kcore.data"
    host.run(["kvmprof", "record", "-N", "--kcore", "-o", path, "--", "dd", "if=/dev/zero",
              "of=/dev/null", "bs=1M", "count=200"])
    told = installed_perf("report", "-fv", "--stdio", "-i", path).stderr
    assert re.search(r"Using \S+/kcore_dir/kcore for kernel", told)
