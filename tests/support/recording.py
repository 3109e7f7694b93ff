"""What the tests of `record` share. perf is the reader that judges each recording."""

import re
import resource
import signal
import subprocess
import time
from typing import NamedTuple

from .parse import script_samples

CLOCK = ("-e", "cpu-clock", "-F", "1000")
_SUMMARY = re.compile(r"(\d+) host samples?, (\d+) guest samples?, (\d+) lost, .* written to ")


class Summary(NamedTuple):
    host: int
    guest: int
    lost: int


def summary(stderr):
    """The numbers in the last line of `record`."""
    return Summary(*map(int, _SUMMARY.search(stderr.splitlines()[-1]).groups()))


def samples(perf, *arguments, **options):
    return script_samples(perf("script", "-f", "-F", "+pid", *arguments, **options).stdout)


def in_function(name, among):
    return [sample for sample in among if sample.stack[:1] == [name]]


def build_id(path):
    notes = subprocess.run(["readelf", "-n", path], capture_output=True, text=True, check=True)
    return re.search(r"Build ID: (\w+)", notes.stdout)[1]


def limit(which, soft, hard=None):
    """A preexec_fn."""
    return lambda: resource.setrlimit(which, (soft, soft if hard is None else hard))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def start_recording(kvmprof, *arguments, **options):
    """Returns once sampling is on: only then does the file get its name."""
    recorder = kvmprof.popen("record", *arguments, **options)
    wait_until(lambda: (kvmprof.folder / "perf.data").exists() or recorder.poll() is not None)
    return recorder


def record_series(kvmprof, count, *arguments, output="perf.data", **options):
    """Records an endless command until `count` switches have happened, and returns stderr."""
    recorder = kvmprof.popen("record", "-o", output, *arguments, **options)
    seen = set()

    def has_switched_enough():
        seen.update(kvmprof.folder.glob(f"{output}.2*"))
        return len(seen) >= count or recorder.poll() is not None
    wait_until(has_switched_enough)
    recorder.terminate()
    return finish(recorder, 128 + signal.SIGTERM)


def finish(process, status=0):
    """Closes its input, waits for its end and returns its stderr."""
    _, stderr = process.communicate(timeout=120)
    assert process.returncode == status, stderr
    return stderr
