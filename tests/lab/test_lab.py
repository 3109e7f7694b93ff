"""The lab itself, on which the other tests' truth depends."""

import signal

from kvmlab import Guest
from support.truth import Symbols
from support.vmms import wait_until


def test_commands_keep_their_words_streams_and_status(host, guests):
    words = "it's \\n $HOME\n\"quoted\""
    for machine in host, guests[0]:
        assert machine.run(["printf", "%s", words]).stdout == words
        result = machine.run("echo 1; echo 2 >&2; exit 3", status=3)
        assert (result.stdout, result.stderr) == ("1\n", "2\n")


def test_background_job_can_be_interrupted(host):
    job = host.spawn(["sleep", "100"])
    host.run(f"until grep -q ^sleep /proc/{job.pid}/comm; do sleep 0.1; done")
    job.send_signal(signal.SIGINT)
    assert job.wait(status=None).returncode == 128 + signal.SIGINT


def test_guests_run_their_own_kernels_under_kvm(guests):
    for guest in guests:
        assert guest.run("uname -r").stdout.strip() == guest.kernel.release
        assert guest.qmp("query-kvm")["enabled"]
        with guest.working():
            before = guest.rounds()
            wait_until(lambda: guest.rounds() > before)


def test_saved_kallsyms_is_whole(guests):
    guest = guests[0]
    guest.save_truth()
    last = guest.run("dd bs=256k < /proc/kallsyms | tail -n 1").stdout
    assert guest.kallsyms.read_text().endswith(last)
    assert Symbols(guest.kallsyms.read_text()).addresses["_stext"] != 0


def test_microvm_reboots_at_another_address(host):
    guest = Guest.start(host, "micro", kernel="newer", machine="microvm")
    guest.wait_until_ready()
    before = guest.kallsyms.read_text(), guest.modules.read_text()
    guest.reboot()
    assert (guest.kallsyms.read_text(), guest.modules.read_text()) != before
    guest.stop()
