"""`record --vm --control`: a pause lets go of the vCPUs, and counts none of a guest's time."""

from support.parse import script_samples
from support.recording import wait_until
from support.vmms import Vmm
from support.waits import recorded_waits, waiting_tasks

# /proc/uptime counts hundredths, and a look at the tasks ends with the enabled time.
TICK = 0.02


def test_a_pause_leaves_the_guest_alone(host, guests, kvmprof, perf):
    guest, path = guests[0], host.shared / "controlled.data"
    vmm = Vmm(host, guest.pid)
    spans = []

    def say(command):
        host.run(f"echo {command} > /tmp/ctl; head -c5 /tmp/ack")

    def has_stack(start, end=""):
        stacks = kvmprof("script", "-i", path, "--vm", guest.name, "--time", f"{start},{end}",
                         "-c", "guest_workload", "-F", "event,ip,sym").stdout
        return any("cpu-clock" in stack and stack.count("\n") > 2 for stack in stacks.split("\n\n"))

    with waiting_tasks(guest, "pipe"), guest.working():
        untouched = vmm.state()
        host.run("rm -f /tmp/ctl /tmp/ack; mkfifo /tmp/ctl /tmp/ack")
        recorder = host.spawn(["kvmprof", "record", "-N", "--vm", guest.name, "-g", "--off-cpu",
                               "-D", "-1", "--control", "fifo:/tmp/ctl,/tmp/ack", "-o", str(path)])
        say("ping")
        for _ in range(2):
            assert vmm.state() == untouched
            before = host.uptime()
            say("enable")
            enabled = host.uptime()
            wait_until(vmm.is_traced)
            host.run("sleep 1")
            wait_until(lambda: has_stack(before))
            disabling = host.uptime()
            say("disable")
            spans.append((before, enabled, disabling, host.uptime() + TICK))
            wait_until(lambda: vmm.state() == untouched)
            host.run("sleep 1")
        say("stop")
        recorder.wait()

    text = perf("script", "-f", "-G", "-F", "+pid", "-i", path).stdout
    clock = [sample for sample in script_samples(text) if sample.event.startswith("cpu-clock")]
    assert all(any(span[0] <= float(sample.time) <= span[3] for span in spans) for sample in clock)
    assert all(has_stack(before, after) for before, _, _, after in spans)
    waits = [wait for wait in recorded_waits(kvmprof, path, guest.name) if wait.name == "pipe"]
    assert all(wait.state == "S" and any(name.endswith("pipe_read") for name in wait.stack)
               for wait in waits)
    assert sum(wait.seconds for wait in waits) <= sum(span[3] - span[0] for span in spans)
    # The first span may have begun before the guest's kernel was found.
    before, enabled, disabling, _ = spans[-1]
    assert sum(wait.seconds for wait in waits if wait.end > before) >= disabling - enabled - TICK
