"""A later file of `record --switch-output` names a guest's kernel and program on its own."""

import signal

from support.parse import script_samples
from support.recording import summary
from support.truth import KERNEL_HALF, Symbols, raw_samples


def test_a_later_file_stands_alone(host, guests, guest_root, kvmprof, installed_perf):
    guest = guests[0]
    path = host.shared / "series.data"
    guest.run("/opt/static /run/static & until [ -s /run/static ]; do sleep 0.01; done")
    job = host.spawn(["kvmprof", "record", f"--vm={guest.name}", "--call-graph=dwarf", "-z", "-N",
                      "--switch-output=3s", "-o", path])
    try:
        host.run(f"until [ $(ls {path}.2* | wc -l) -ge 3 ]; do sleep 0.5; done")
    finally:
        job.send_signal(signal.SIGINT)
        guest.run("killall static; rm -f /run/static")
    counted = summary(job.wait().stderr)
    files = sorted(host.shared.glob("series.data.2*"))
    in_files = sum(len(raw_samples(installed_perf, file)) for file in files)
    assert in_files == counted.host + counted.guest

    samples = script_samples(kvmprof("script", "-i", files[2], "--vm", guest.name, "--no-inline",
                                     "--guestroot", f"{guest.name}={guest_root}").stdout)
    kernel = Symbols(guest.kallsyms.read_text())
    in_kernel = [sample.frames[0] for sample in samples if sample.frames[0].ip >= KERNEL_HALF]
    assert in_kernel and all(frame.symbol in kernel.names_at(frame.ip) for frame in in_kernel)
    ours = [sample.stack for sample in samples if sample.comm == "static"]
    assert sum("main" in stack for stack in ours) >= 0.9 * len(ours) > 0
    assert any("ksys_read" in stack and "read_random" in stack for stack in ours)
