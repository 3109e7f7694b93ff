"""`top --vm all` on guests that run a known workload."""

import re
import signal
from contextlib import ExitStack

from support.parse import report_rows

HEADING = "# kvmprof top: "
HANDLERS = ("ksys_read", "vfs_fstatat")


def test_top_shows_what_every_guest_does(host, guests):
    roots = [f"--guestroot={guest.name}={guest.folder}" for guest in guests]
    job = host.spawn(["kvmprof", "top", "--vm", "all", "-g", "--stdio", "-n", "-E", "300",
                      "-s", "+comm", *roots])

    def wait_for(*patterns):
        tests = " && ".join(f"grep -Eq '{pattern}' {job.folder}/out" for pattern in patterns)
        host.run(f"until [ -e {job.folder}/status ] || {{ {tests}; }}; do sleep 1; done")

    try:
        # The guests stay idle until kvmprof has found them, since all share the host's one CPU.
        wait_for(f"{HEADING}[1-9]")
        with ExitStack() as working:
            for guest in guests:
                working.enter_context(guest.working())
            wait_for(*(f" {guest.name} .* {name} +guest_workload" for guest in guests
                       for name in (*HANDLERS, "spin_leaf")))
    finally:
        job.send_signal(signal.SIGINT)
        result = job.wait()
    print(result.stderr, result.stdout.split(HEADING)[-1][:3000])

    assert re.search(r"Samples +VM +Shared Object +Symbol", result.stdout)
    rows = {(row.keys[0], row.keys[2]) for row in report_rows(result.stdout)
            if row.keys[-1] == "guest_workload"}
    for guest in guests:
        assert {(guest.name, f"[g] {name}") for name in (*HANDLERS, "do_syscall_64")} <= rows
        assert (guest.name, "[u] spin_leaf") in rows
        assert guest.run("echo alive").stdout == "alive\n"
    assert "vcpu-probe" not in host.run("cat /proc/[0-9]*/comm 2> /dev/null; true").stdout
