"""`exits record` and `exits live` on real KVM."""

import signal

import pytest

from kvmlab import build_program
from support.exits import assert_same_as_perf, exit_counts, exit_rows, vcpu_rows

LIVE_HEADING = "# kvmprof exits live: "
ON_A_TERMINAL = """
import os, pty, termios
pid, terminal = pty.fork()
if pid == 0:
    termios.tcsetwinsize(0, (6, 200))
    os.execvp("kvmprof", ["kvmprof", "exits", "live"])
shown = b""
while shown.count(b"\\033[2J") < 3:
    shown += os.read(terminal, 4096)
os.write(terminal, b"q")
print(os.waitpid(pid, 0)[1], shown.split(b"\\033[2J")[2].count(b"\\n"),
      bool(termios.tcgetattr(terminal)[3] & termios.ECHO))
"""


@pytest.fixture(scope="module")
def vmm(host):
    return build_program("exiting_vmm", host.shared)


def test_known_exits_stand_under_their_functions(host, vmm, kvmprof, perf):
    path = host.shared / "known-exits.data"
    host.run(["kvmprof", "kvm", "-o", path, "stat", "record", vmm, "1234"])
    for event in ("vmexit", "ioport", "mmio", "msr"):
        assert_same_as_perf(kvmprof, perf, path, "--event", event)
    keys = "port,address,msr,sym"
    text = kvmprof("exits", "report", "-i", path, "--guest-code", "-s", keys).stdout
    assert exit_counts(text, "Port", "Address", "MSR", "Symbol") == {
        ("0x510:POUT", "-", "-", "guest_write_port"): 1234,
        ("0x511:PIN", "-", "-", "guest_read_port"): 7,
        ("-", "0x30000000:W", "-", "guest_use_device"): 5,
        ("-", "0x30000008:R", "-", "guest_use_device"): 3,
        ("-", "-", "0x1b:R", "guest_read_msr"): 2}


def test_an_overflow_makes_no_long_exit(host, vmm, kvmprof):
    """The guest runs on while the recorder is stopped, so a wrong pair would last that long."""
    path = host.shared / "overflow.data"
    host.run(f"""{vmm} 1000000000 & guest=$!
        kvmprof exits record -p $guest -m 8 -o {path} & recorder=$!
        until [ -e {path} ]; do sleep 0.1; done
        for stop in 1 2 3; do kill -STOP $recorder; sleep 1; kill -CONT $recorder; sleep 0.2; done
        kill $guest; wait $recorder""")
    output = kvmprof("exits", "report", "-i", "-", stdin=path.open())
    assert max(row["Max"] for row in exit_rows(output.stdout)) < 900_000
    row, = vcpu_rows(output.stdout).values()
    assert row["Unknown"] > 30 and "told too late" not in output.stderr


def test_steal_is_what_the_scheduler_counts(host, vmm, kvmprof):
    """One vCPU shares the host's only CPU with a busy loop, and another never wakes up."""
    spinning = build_program("guest_code_vmm", host.shared)
    path = host.shared / "steal.data"
    busy, halted, *counts = host.run(f"""{vmm} 0 stay & halted=$!
        {spinning} 0 100 & busy=$!
        until grep -q ^kvm /proc/$halted/wchan && ls -l /proc/$busy/fd | grep -q kvm-vcpu
        do sleep 0.1; done
        while :; do :; done & rival=$!
        echo $busy $halted
        look="cut -d' ' -f1,2 /proc/$busy/schedstat"
        kvmprof exits record -p $busy,$halted -o {path} -- sh -c "$look; sleep 3; $look"
        kill $busy $halted $rival""").stdout.split()
    ran, waited = (int(counts[i + 2]) - int(counts[i]) for i in (0, 1))
    rows = vcpu_rows(kvmprof("exits", "report", "-i", path).stdout)
    assert rows[busy, 0]["Steal"] == pytest.approx(100 * waited / (ran + waited), abs=8)
    assert rows[busy, 0]["Steal"] > 30 and rows[busy, 0]["Guest"] > 10
    assert rows[halted, 0]["Halted"] == 100


def test_exits_of_linux_guests(host, guests, kvmprof, installed_perf):
    path = host.shared / "vm-exits.data"
    told = host.run(["kvmprof", "exits", "record", "--vm=newer", "-o", path, "sleep", "3"]).stderr
    assert "held" not in told
    assert_same_as_perf(kvmprof, installed_perf, path)
    text = kvmprof("exits", "report", "-i", path, "--sort", "reason,sym").stdout
    print(text)
    rows = vcpu_rows(text)
    assert set(rows) == {("newer", 0), ("newer", 1)}
    assert all(row["Halted"] > 50 and row.get("Unknown", 0) < 5 for row in rows.values())
    halting = {name for reason, name in exit_counts(text, "Reason", "Symbol") if reason == "hlt"}
    assert halting and all("halt" in name or "idle" in name for name in halting)


def test_live(host, guests):
    job = host.spawn(["kvmprof", "exits", "live", "--sort", "vm,reason", "--duration", "1"])
    try:
        tests = " && ".join(f"grep -Eq ' {guest.name} +hlt$' {job.folder}/out" for guest in guests)
        host.run(f"until [ -e {job.folder}/status ] || {{ {tests}; }}; do sleep 1; done")
    finally:
        job.send_signal(signal.SIGINT)
        text = job.wait().stdout
    last_table = text.split(LIVE_HEADING)[-1]
    assert set(vcpu_rows(last_table)) >= {("stock", 0), ("newer", 0), ("newer", 1)}
    takers = last_table.split(" of steal in all\n")[1].split("\n")
    assert takers[0].split()[:2] == ["#", "Stolen"] and takers[1].startswith("# ")
    assert " event took " in text and "hlt event took" not in text


def test_live_fits_the_terminal_and_quits(host, guests):
    host.run("mkdir -p /dev/pts && mount -t devpts devpts /dev/pts")
    assert host.run(["/usr/bin/python3", "-c", ON_A_TERMINAL]).stdout.split() == ["0", "5", "True"]
