"""A recording in the lab that lasts until it has what a test needs, however slow the emulator is.

The file lies in the shared folder, so kvmprof can read it from outside while it grows.
"""

import signal
from contextlib import contextmanager

from .vmms import wait_until


@contextmanager
def recording_into(host, path, *words):
    """Runs `kvmprof WORDS`. The block begins once sampling is on, which gives the file its name."""
    path.unlink(missing_ok=True)
    job = host.spawn(["kvmprof", *words, "-o", path])
    try:
        wait_until(lambda: path.exists() or job.poll())
        assert not (result := job.poll()), result.stderr
        yield
    finally:
        job.send_signal(signal.SIGINT)
        print(job.wait(status=None).stderr)
    job.wait()
