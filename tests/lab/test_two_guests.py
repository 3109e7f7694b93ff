"""Two Linux guests at once. Recording is done on the lab's host, and reading outside it."""

import re
import shutil

import pytest

from support.json_output import checked_json
from support.parse import report_counts, report_rows, script_samples
from support.truth import KERNEL_HALF, Symbols, raw_samples

SAMPLING = ["-e", "cpu-clock:HG", "-F", "500", "-a", "-g"]
WAYS = ["FILE", "NAME=FILE", "PID=FILE", "guestmount"]


@pytest.fixture(scope="module")
def symbol_options(host, guests):
    """Each way to give both guests' symbols."""
    mount = host.shared / "guestmount"
    for guest in guests:
        for file, place in ((guest.kallsyms, "proc"), (guest.modules, "proc"),
                            (guest.notes, "sys/kernel")):
            (mount / str(guest.pid) / place).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, mount / str(guest.pid) / place)

    def bound_by(key):
        return [f"--guest{file.name}={getattr(guest, key)}={file}"
                for guest in guests for file in (guest.kallsyms, guest.modules)]

    return {"FILE": [f"--guestkallsyms={guest.kallsyms}" for guest in guests],
            "NAME=FILE": bound_by("name"), "PID=FILE": bound_by("pid"),
            "guestmount": [f"--guestmount={mount}"]}


@pytest.fixture(scope="module")
def record(host, guests):
    """Records both guests at work. The host's build-id cache is out of the readers' reach."""
    def run(name, *options, recorder=("kvmprof", "record", *SAMPLING)):
        path = host.shared / f"{name}.data"
        if not path.exists():
            with guests[0].working(), guests[1].working():
                result = host.run([*recorder, *options, "-o", path, "--", "sleep", "2"])
            path.with_suffix(".log").write_text(result.stderr)
        return path
    return run


def kernel_ips(samples, guest):
    ips = [s.ip for s in samples if s.in_guest and s.pid == guest.pid and s.ip >= KERNEL_HALF]
    assert len(ips) >= 30
    return ips


def named_counts(kvmprof, path, guest, *options):
    """Samples by function in one guest's kernel, and what kvmprof had to say."""
    report = kvmprof("report", "-i", path, "--stdio", "-n", "--no-children", "-g", "none",
                     "--sort", "symbol", "--vm", guest.pid, *options)
    named = [line for line in report.stdout.splitlines() if re.search(r"\[g\] (?!0x)", line)]
    return report_counts("\n".join(named)), report.stderr


def assert_true_counts(kvmprof, perf, path, guests, *options):
    samples = raw_samples(perf, path)
    for guest in guests:
        counts, _ = named_counts(kvmprof, path, guest, *options)
        truth = Symbols(guest.kallsyms.read_text())
        assert counts == truth.counts(kernel_ips(samples, guest), preferred=counts)


def test_guest_list(host, guests):
    lines = host.run("kvmprof guest list").stdout.splitlines()
    rows = {words[0]: words[1:4] for words in map(str.split, lines)}
    for guest in guests:
        pid, vmm, vcpus = rows[guest.name]
        assert (int(pid), int(vcpus)) == (guest.pid, int(guest.run("nproc").stdout))
        assert "qemu" in vmm.lower()
    vms = checked_json(host.run("kvmprof guest list --json").stdout, "guest_list")["vms"]
    by_name = {vm["name"]: vm for vm in vms}
    for guest in guests:
        vm = by_name[guest.name]
        assert [str(vm["pid"]), vm["vmm"], str(len(vm["vcpus"]))] == rows[guest.name]
        assert vm["kernel_release"] is None


def test_record_counts_host_and_guest_samples(record, perf):
    path = record("plain")
    samples = raw_samples(perf, path)
    in_guests = sum(sample.in_guest for sample in samples)
    summary = path.with_suffix(".log").read_text().splitlines()[-1].replace(str(path), "")
    counts = list(map(int, re.findall(r"\d+", summary)))
    assert counts[:2] == [len(samples) - in_guests, in_guests]


def test_default_event_samples_guests(record, guests, perf):
    samples = raw_samples(perf, record("default", recorder=("kvmprof", "record", "-a", "-F500")))
    assert {sample.pid for sample in samples if sample.in_guest} == {g.pid for g in guests}


def test_vms_are_named_in_the_recording(record, guests, kvmprof, perf):
    path = record("plain")
    samples = raw_samples(perf, path)
    report = kvmprof("report", "-i", path, "--stdio", "-n", "--no-children", "-g", "none",
                     "--sort", "vm,symbol").stdout
    for guest in guests:
        shown = sum(row.samples for row in report_rows(report)
                    if row.keys[0] == guest.name and row.keys[1].startswith(("[g]", "[u]")))
        assert shown == sum(s.in_guest and s.pid == guest.pid for s in samples) > 0


@pytest.mark.parametrize("way", WAYS)
def test_symbols_given_to_report_alone(way, record, symbol_options, guests, kvmprof, perf):
    assert_true_counts(kvmprof, perf, record("plain"), guests, *symbol_options[way])


@pytest.mark.parametrize("way", WAYS)
def test_symbols_given_to_record_alone(way, record, symbol_options, guests, kvmprof, perf):
    assert_true_counts(kvmprof, perf, record(way, *symbol_options[way]), guests)


@pytest.mark.parametrize("way", ["FILE", "PID=FILE", "guestmount"])
def test_symbols_for_a_file_of_perfs(way, record, symbol_options, guests, kvmprof, perf):
    path = record("perf", recorder=("perf", "record", "--no-buildid", *SAMPLING))
    assert_true_counts(kvmprof, perf, path, guests, *symbol_options[way])


def test_script_names_every_kernel_sample(record, symbol_options, guests, kvmprof, perf):
    path = record("plain")
    raw = raw_samples(perf, path)
    script = kvmprof("script", "-i", path, "-F", "+pid", *symbol_options["NAME=FILE"]).stdout
    for guest in guests:
        truth = Symbols(guest.kallsyms.read_text())
        frames = [sample.frames[0] for sample in script_samples(script)
                  if sample.pid == guest.pid and sample.frames]
        frames = [frame for frame in frames if frame.dso.startswith("[guest.kernel")]
        assert sorted(frame.ip for frame in frames) == sorted(kernel_ips(raw, guest))
        assert [frame for frame in frames if frame.symbol not in truth.names_at(frame.ip)] == []


def test_kallsyms_serves_only_the_guest_that_it_fits(record, guests, kvmprof, perf, require):
    stock, newer = guests
    require(stock.kernel.release != newer.kernel.release, "apt offers only one kernel",
            optional=True)
    path, option = record("plain"), f"--guestkallsyms={newer.kallsyms}"
    assert_true_counts(kvmprof, perf, path, [newer], option)
    counts, notes = named_counts(kvmprof, path, stock, option)
    assert counts == {}
    assert any(str(newer.kallsyms) in note and stock.name in note for note in notes.splitlines())


def test_guest_build_ids_are_recorded(record, symbol_options, guests, kvmprof):
    listing = kvmprof("buildid-list", "-i", record("guestmount", *symbol_options["guestmount"]))
    for guest in guests:
        note = re.search(rb"\x14\0\0\0\x03\0\0\0GNU\0(.{20})", guest.notes.read_bytes(), re.DOTALL)
        assert re.search(rf"{note[1].hex()} \[guest\.kernel", listing.stdout)


@pytest.mark.parametrize("way", ["plain", *WAYS])
def test_perf_shows_the_same_samples(way, record, symbol_options, kvmprof, perf):
    path = record(way, *symbol_options.get(way, []))
    script = ["script", "-i", path, "-F", "pid,tid,time,period,ip", "-G", "--ns"]
    # perf hides guest samples unless it has some guest option.
    expected = perf(*script, "--guestkallsyms", "/dev/null").stdout
    assert len(expected.splitlines()) == len(raw_samples(perf, path))
    perf.assert_same(kvmprof(*script).stdout, expected)
