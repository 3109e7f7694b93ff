"""The commands that look at running VMs show hostile names as text."""

import signal

import pytest

from kvmlab import build_program
from support.escaping import ON_RUNNING_VMS, SHORT_ESCAPED, SHORT_EVIL, assert_harmless, shell_word

NAME = shell_word(SHORT_EVIL)


@pytest.fixture(scope="module")
def vmm(host):
    """The pid of a VMM whose program and VM have the name. Any second word makes it stay."""
    job = host.spawn(f"""cp {build_program("exiting_vmm", host.shared)} /tmp/{NAME}
        exec /tmp/{NAME} 1 --name={NAME}""")
    host.run(f"until ls -l /proc/{job.pid}/fd | grep -q kvm-vcpu; do sleep 0.1; done")
    yield job.pid
    job.send_signal(signal.SIGKILL)
    job.wait(None)
    host.run(f"rm -f /tmp/{NAME} hostile.data*")


@pytest.fixture
def task(guests):
    """Its name, path and command line have the name."""
    started = guests[0].run(f"cp /opt/static /run/{NAME}; "
                            f"/run/{NAME} /run/rounds >&- 2>&- & echo $!")
    yield
    guests[0].run(f"kill -9 {int(started.stdout)}; rm -f /run/{NAME} /run/rounds")


@pytest.mark.parametrize("command", ON_RUNNING_VMS)
def test_control_characters_are_escaped(host, vmm, command, request):
    if "stock" in command:
        request.getfixturevalue("task")
    job = host.spawn(["kvmprof", *command.replace("VMM", str(vmm)).split()])
    if command.startswith(("top", "exits live", "serve")):
        stream = "err" if command.startswith("serve") else "out"
        host.run(f"until [ -e {job.folder}/status ] || grep -qF '[31m' {job.folder}/{stream}; "
                 "do sleep 0.2; done")
        job.send_signal(signal.SIGINT)
    job.wait(None)
    shown = b"".join((job.folder / name).read_bytes() for name in ("out", "err"))
    shown = shown.decode(errors="surrogateescape")
    assert_harmless(shown)
    assert SHORT_ESCAPED in shown
