"""`record --vm` on the lab's host. Its files are read outside the lab, with an empty cache."""

import functools
import math
import re
import shutil
import signal
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

from kvmlab import Guest
from kvmlab.initramfs import decompress_module
from support.parse import script_samples
from support.recording import wait_until
from support.truth import KERNEL_HALF, Symbols, raw_samples

# Shows who traces the VMMs' threads, and what CPU time those use between two times.
OBSERVER = """
used() {
  for pid; do
    read now _ < /proc/uptime
    total=0
    for file in /proc/$pid/task/*/schedstat; do read ran _ < $file; ((total += ran)); done
    echo used $pid $now $total
  done
}
used $pids; sleep 3; used $pids
for pid in $pids; do grep -h TracerPid /proc/$pid/task/*/status; done
"""
WAYS = {"names": "-N -F 300 --vm stock --vm newer -o - > {path}",
        "stacks": "-g --vm stock --vm newer -o {path}",
        "machine": "-N -g -a -z --vm all -o {path}"}
MODULE_WORK = {
    "brd": "timeout 1 sh -c 'while dd if=/dev/ram0 of=/dev/null bs=1M iflag=direct; do :; done'"
           "; while killall dd; do sleep 0.1; done",
    "loop": "losetup /dev/loop0 /busybox && timeout 1 sh -c 'while dd if=/dev/loop0 of=/dev/null "
            "bs=4k iflag=direct; do :; done'; while killall dd; do sleep 0.1; done"
            "; losetup -d /dev/loop0; sleep 0.1",
}


class Recorded(NamedTuple):
    path: Path
    notes: str
    observed: str


@pytest.fixture(scope="module")
def record(host, guests):
    """Both guests at work, recorded once in each way. They idle while their kernels are sought."""
    @functools.cache
    def run(way):
        path = host.shared / f"vm_{way}.data"
        recorder = start_recording(host, path, WAYS[way])
        try:
            with guests[0].working(), guests[1].working():
                observed = host.run(f"pids='{guests[0].pid} {guests[1].pid}'{OBSERVER}").stdout
        finally:
            notes = finish(recorder).stderr
        return Recorded(path, notes, observed)
    return run


def samples_of(kvmprof, path, pid):
    script = kvmprof("script", "-i", path, "-F", "+pid", "--no-inline").stdout
    return [sample for sample in script_samples(script) if sample.pid == pid]


def in_guest_kernel(sample):
    in_vmm = sample.comm.startswith(("qemu", "CPU "))
    return not in_vmm and sample.frames and sample.frames[0].ip >= KERNEL_HALF


def is_named(frame):
    return frame.symbol != "[unknown]"


def wrong_names(samples, truth):
    """A caller's address is the one after its call, which may be a function's last instruction."""
    return [frame for sample in samples for depth, frame in enumerate(sample.frames)
            if frame.ip >= KERNEL_HALF and is_named(frame) and frame.symbol not in
            truth.names_at(frame.ip) + (truth.names_at(frame.ip - 1) if depth else [])]


def assert_named(samples, kallsyms, at_least):
    samples = list(filter(in_guest_kernel, samples))
    assert len(samples) >= at_least
    assert wrong_names(samples, Symbols(kallsyms)) == []
    assert sum(is_named(sample.frames[0]) for sample in samples) >= 0.95 * len(samples)


def during(start, end, samples):
    tick = 0.01  # of /proc/uptime
    return [sample for sample in samples if start <= float(sample.time) <= end + tick]


def start_recording(host, path, options):
    """Returns once sampling has begun."""
    begun = path.with_suffix(".begun")
    job = host.spawn(f"exec kvmprof --buildid-dir vm_cache record {options.format(path=path)} "
                     f"-- sh -c ': > {begun}; exec sleep 900'")
    wait_until(lambda: begun.exists() or job.poll(), seconds=180)
    return job


def finish(job):
    job.send_signal(signal.SIGINT)
    return job.wait(status=128 + signal.SIGTERM)


@pytest.mark.parametrize("way", WAYS)
def test_names_are_the_guests_own(way, record, guests, kvmprof):
    path = record(way).path
    for guest in guests:
        assert_named(samples_of(kvmprof, path, guest.pid), guest.kallsyms.read_text(), at_least=15)


@pytest.mark.parametrize("way", ["stacks", "machine"])
def test_stacks_lead_to_the_system_call(way, record, guests, kvmprof):
    path, notes, _ = record(way)
    assert "holds its vCPU briefly" in notes
    for guest in guests:
        assert re.search(rf"VM {guest.name}: .* median [\d.]+ ms, longest", notes)
        samples = list(filter(in_guest_kernel, samples_of(kvmprof, path, guest.pid)))
        assert sum("do_syscall_64" in sample.stack for sample in samples) > len(samples) / 4


def test_only_the_chosen_vms_are_recorded(record, guests, perf):
    assert {s.pid for s in raw_samples(perf, record("stacks").path)} == {g.pid for g in guests}


def test_default_rate_and_clock(record, perf):
    attr = perf("evlist", "-v", "-i", record("stacks").path).stdout
    assert "sample_freq }: 99," in attr and "clockid: 1" in attr


@pytest.mark.parametrize("way, traced", [("names", 0), ("stacks", 3)])
def test_only_stacks_trace_and_only_vcpus(way, traced, record):
    tracers = re.findall(r"TracerPid:\s+(\d+)", record(way).observed)
    assert len(tracers) > 3
    assert sum(tracer != "0" for tracer in tracers) == traced


@pytest.mark.parametrize("way", ["stacks", "machine"])
def test_no_time_is_counted_twice(way, record, guests, kvmprof):
    path, _, observed = record(way)
    for guest in guests:
        (start, before), (end, after) = (
            map(float, use) for use in re.findall(rf"used {guest.pid} (\S+) (\d+)", observed))
        counted = sum(s.period for s in during(start, end, samples_of(kvmprof, path, guest.pid)))
        # A starved emulator misses timer interrupts, so too little proves less than too much.
        assert 0.4 < counted / (after - before) < 1.15


@pytest.mark.parametrize("way", WAYS)
def test_perf_shows_the_same_samples(way, record, kvmprof, perf):
    path = record(way).path
    script = ["script", "-i", path, "-F", "pid,tid,time,period,ip", "-G", "--ns"]
    # perf hides guest samples unless it has some guest option.
    expected = perf(*script, "--guestkallsyms", "/dev/null")
    assert len(expected.stdout.splitlines()) == len(raw_samples(perf, path))
    assert "out of order" not in expected.stderr
    ours = kvmprof(*script)
    assert "too late" not in ours.stderr
    perf.assert_same(ours.stdout, expected.stdout)


def test_perf_shows_guest_stacks(record, guests, kvmprof, perf, tmp_path):
    def kernel_stacks(samples):
        return Counter(tuple(frame.ip for frame in sample.frames if frame.ip >= KERNEL_HALF)
                       for sample in samples if len(sample.frames) > 1 and in_guest_kernel(sample))

    path, guest = record("stacks").path, guests[1]
    proc = tmp_path / "mount" / str(guest.pid) / "proc"
    proc.mkdir(parents=True)
    shutil.copy(guest.kallsyms, proc)
    shutil.copy(guest.modules, proc)
    script = perf("script", "-i", path, "-F", "+pid", "--no-inline",
                  "--guestmount", tmp_path / "mount").stdout
    shown = [sample for sample in script_samples(script) if sample.pid == guest.pid]
    assert kernel_stacks(shown) == kernel_stacks(samples_of(kvmprof, path, guest.pid))
    assert any("do_syscall_64" in sample.stack for sample in shown if in_guest_kernel(sample))


def test_the_cache_gets_the_guests_kallsyms(record, host, guests):
    record("stacks")
    truth = Symbols(guests[1].kallsyms.read_text()).addresses
    copies = [Symbols(file.read_text()).addresses
              for file in (host.shared / "vm_cache").glob("*kallsyms]/*/kallsyms")]
    # The copy of the host's own kernel stays, if the guest runs the same build.
    assert len(copies) == len({guest.kernel.release for guest in guests})
    if len(copies) > 1:
        assert truth["do_syscall_64"] in [copy["do_syscall_64"] for copy in copies]


def test_a_killed_recording_has_its_names(host, guests, kvmprof):
    guest, path = guests[0], host.shared / "vm_killed.data"
    recorder = start_recording(host, path, "-N -g --vm stock -o {path}")
    with guest.working():
        host.run("sleep 2")
        recorder.send_signal(signal.SIGKILL, group=True)
    recorder.wait(status=128 + signal.SIGKILL)
    assert_named(samples_of(kvmprof, path, guest.pid), guest.kallsyms.read_text(), at_least=10)


class Epoch(NamedTuple):
    """A time, taken generously, in which the guest's kallsyms was this."""
    start: float
    end: float
    kallsyms: str


class Life(NamedTuple):
    path: Path
    pid: int
    epochs: dict


def wait_for_names(host, guest, path):
    """While a guest boots its kernel is sought only now and then, so it is found a little late."""
    script = f"kvmprof script -i {path} --pid {guest.pid} --time {host.uptime()}, -G -F ip,dso"

    def has_names():
        with guest.working():
            host.run("sleep 1")
        return "guest.kernel" in host.run(script).stdout
    wait_until(has_names, seconds=180)


@pytest.fixture(scope="module")
def life(host, guests, tmp_path_factory):
    """A guest starts, loads and unloads two modules, reboots and stops, all in one recording."""
    folder, path = tmp_path_factory.mktemp("modules"), host.shared / "vm_life.data"
    for name in MODULE_WORK:
        decompress_module(guests[0].kernel.module_files([name])[-1], folder / f"{name}.ko")
    recorder = start_recording(host, path, "-N -g --vm all -o {path}")
    guest = Guest.start(host, "brief", files={file.name: file for file in folder.iterdir()})
    pid, epochs = guest.pid, {}
    try:
        guest.wait_until_ready()
        wait_for_names(host, guest, path)
        kallsyms = guest.kallsyms.read_text()
        for name, work in MODULE_WORK.items():
            start = host.uptime()
            own = guest.run(f"insmod /{name}.ko && grep -F '[{name}]' /proc/kallsyms").stdout
            guest.run(f"{work} && rmmod {name}")
            epochs[name] = Epoch(start, host.uptime(), kallsyms + own)

        before_reset = host.uptime()
        guest.qmp("system_reset")
        guest.qmp("query-status")
        epochs["first boot"] = Epoch(0, host.uptime(), kallsyms)
        guest.wait_until_ready()
        epochs["second boot"] = Epoch(before_reset, math.inf, guest.kallsyms.read_text())

        wait_for_names(host, guest, path)
        brief = host.shared / "vm_brief.data"
        open_ended = host.spawn(f"exec kvmprof record -N --vm brief -o {brief}")
        start = host.uptime()
        with guest.working():
            host.run("sleep 2")
        epochs["at work"] = Epoch(start, host.uptime(), guest.kallsyms.read_text())
        wait_until(lambda: brief.exists() or open_ended.poll())
        # Names end at the last poll before the VMM does, so one must come after that work.
        wait_for_names(host, guest, path)
    finally:
        guest.stop()
    open_ended.wait()
    assert recorder.poll() is None
    finish(recorder)
    return Life(path, pid, epochs)


def test_no_name_is_stale(life, kvmprof):
    samples = list(filter(in_guest_kernel, samples_of(kvmprof, life.path, life.pid)))
    unproven = {(sample.time, frame) for sample in samples for frame in sample.frames
                if frame.ip >= KERNEL_HALF and is_named(frame)}
    assert len(unproven) > 500
    for epoch in life.epochs.values():
        truth, present = Symbols(epoch.kallsyms), during(epoch.start, epoch.end, samples)
        modules = set(re.findall(r"\[\w+\]", epoch.kallsyms))
        # kallsyms no longer lists a module's init code by the time that it can be read.
        lasting = truth.addresses.keys() - {"init_module"}
        wrong = {frame for frame in wrong_names(present, truth)
                 if frame.dso not in modules or frame.symbol in lasting}
        unproven -= {(s.time, frame) for s in present for frame in s.frames if frame not in wrong}
    assert sorted(unproven) == []


@pytest.mark.parametrize("module", MODULE_WORK)
def test_a_module_that_is_loaded_meanwhile_has_names(module, life, kvmprof):
    start, end, _ = life.epochs[module]
    samples = during(start, end, samples_of(kvmprof, life.path, life.pid))
    frames = [frame for sample in samples for frame in sample.frames if frame.dso == f"[{module}]"]
    assert sum(map(is_named, frames)) >= 3


def test_the_kernel_after_a_reboot_has_names(life, kvmprof):
    start, end, kallsyms = life.epochs["at work"]
    assert_named(during(start, end, samples_of(kvmprof, life.path, life.pid)), kallsyms, 10)
