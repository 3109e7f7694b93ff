"""One `serve` on real guests, asked by pprof and Prometheus, against what host and guests say."""

import json
import re
import signal
from contextlib import closing
from typing import NamedTuple

import pytest

from kvmlab import Job, build_program
from kvmlab.service import HOST_ALONE, Service, metrics_path, profile_path, serving
from support.containers import Container
from support.escaping import SHORT_ESCAPED, SHORT_EVIL, assert_harmless, shell_word
from support.parse import report_rows, script_samples
from support.profile_stores import WireProfile, scrape_as_alloy, scrape_as_parca
from support.prometheus_server import Prometheus, documented_blocks, installed
from support.scraping import (WORKLOAD_STACK, busy_bare_vm, ending_in, fetch_by_url, stack_of,
                              wait_for_targets)
from support.truth import Symbols
from support.vmms import Vmm, wait_until

UUID = "6f1c2a34-0b7e-4c1d-9a55-3e8d20c4b7f1"
# The leaf has no frame, which hides its caller.
GO_STACK = ["runtime.main", "main.main", "main.(*counter).spin"]
MAX_SERIES = 40
MARKUP = '"} 1\\<script>&'
EVIL_VM, EVIL_VM_ESCAPED = shell_word(SHORT_EVIL + MARKUP.encode()), SHORT_ESCAPED + MARKUP


class Server(NamedTuple):
    service: Service
    job: Job
    vmm_before: tuple


@pytest.fixture(scope="module")
def server(host, guests):
    """It looks into `stock`, and not into `newer`."""
    before = Vmm(host, guests[0].pid).state()
    options = "--vm", "stock", "--max-series", str(MAX_SERIES), "--label", "rack=r12"
    with serving(host, options) as (service, job):
        yield Server(service, job, before)
    print(job.wait(status=None).stderr)


@pytest.fixture(scope="module")
def service(server):
    return server.service


@pytest.fixture(scope="module")
def pprof(service, tmp_path_factory):
    with closing(installed("go", tmp_path_factory.mktemp("go"))) as go:
        yield lambda vm: fetch_by_url(go, service, vm)


@pytest.fixture(scope="module")
def bare_vmm(host):
    return build_program("resting_vmm", host.shared)


def test_pprof_shows_a_guests_functions_processes_and_containers(guests, pprof):
    guest = guests[0]
    found = []

    def has_all():
        found.extend(pprof(guest.name))
        return (ending_in(found, WORKLOAD_STACK) and ending_in(found, GO_STACK)
                and any("ksys_read" in stack_of(sample) for sample in found
                        if sample.labels["side"] == "guest"))

    with Container(guest, "served", "/image", "exec /go_spinner forever") as container:
        with guest.working():
            wait_until(has_all)
    common = {"vm": "stock", "side": "guest", "rack": "r12"}
    assert ending_in(found, WORKLOAD_STACK)[-1].labels == common | {
        "comm": "guest_workload", "guest_cgroup": "/"}
    assert ending_in(found, GO_STACK)[-1].labels == common | {
        "comm": "go_spinner", "guest_cgroup": container.id[:12]}
    assert {sample.labels["vm"] for sample in found} == {"stock"}
    in_kernel = {line.function for sample in found if sample.labels["side"] == "guest"
                 and len(sample.lines) == len(sample.mappings)
                 for line, file in zip(sample.lines, sample.mappings) if "kernel" in file}
    assert "do_syscall_64" in in_kernel <= Symbols(guest.kallsyms.read_text()).addresses.keys()


def test_a_guest_that_was_not_named_is_not_looked_into(host, guests, pprof):
    guest = guests[1]
    with guest.working():
        inside = wait_until(lambda: [sample for sample in pprof(guest.name)
                                     if sample.labels["side"] == "guest"])
        assert not any(thread.tracer for thread in Vmm(host, guest.pid).vcpu_threads().values())
    assert {sample.labels["vm"] for sample in inside} == {"newer"}
    assert "guest_workload" not in {sample.labels.get("comm") for sample in inside}
    assert {name for each in inside for name in stack_of(each)} == {"[unknown]"}


def test_parca_and_alloy_would_take_a_busy_an_idle_and_the_hosts_profile(guests, service):
    targets = wait_for_targets(service, ["stock", "newer"])
    with guests[0].working():
        assert scrape_as_parca(service, targets["stock"], 2).samples
        assert scrape_as_alloy(service, targets["stock"], 3).samples
    for name in "newer", HOST_ALONE:
        for scrape, interval in (scrape_as_parca, 1), (scrape_as_alloy, 2):
            labels = scrape(service, targets[name], interval).label_sets()
            assert {dict(each)["vm"] for each in labels} <= {name}


def test_a_vm_that_starts_and_ends(host, service, pprof, bare_vmm):
    with busy_bare_vm(host, bare_vmm, f"--name=brief --uuid={UUID}") as pid:
        target = wait_for_targets(service, ["brief"])["brief"]
        assert (target["uuid"], target["__meta_kvmprof_pid"]) == (UUID, str(pid))
        inside = wait_until(lambda: [sample.labels for sample in pprof(target["__param_vm"])
                                     if sample.labels["side"] == "guest"])
        assert {(labels["vm"], labels["uuid"]) for labels in inside} == {("brief", UUID)}
    wait_for_targets(service, ["stock"], absent=["brief"])
    with pytest.raises(RuntimeError, match="404"):
        service.get(profile_path(target, 1))
    assert b"brief" in service.get("/").body
    assert b"brief" in service.get(f"/flame?vm={UUID}").body


def test_a_vms_hostile_name_stays_text(host, service, bare_vmm, tmp_path):
    name = EVIL_VM_ESCAPED
    with busy_bare_vm(host, bare_vmm, f"--name={EVIL_VM}"):
        target = wait_for_targets(service, [name])[name]
        labels = wait_until(lambda: scrape_as_alloy(service, target, 2).label_sets())
        assert {dict(each)["vm"] for each in labels} == {name}
        for path in "/", "/flame?seconds=10":
            page = service.get(path).body.decode()
            assert_harmless(page)
            assert "<script>&" not in page
        metrics = service.get("/metrics").body.decode()
    assert f"kvmprof_vm_exits_total{{vm={json.dumps(name)}}} " in metrics
    installed("promtool", tmp_path)("check", "metrics", input=metrics)
    assert "&lt;script&gt;&amp;" in service.get("/").body.decode()


def test_a_guests_hostile_tasks_stay_text_and_few(guests, service):
    guest, series = guests[0], set()

    def commands():
        profile = WireProfile(service.get(profile_path({"__param_vm": "stock"}, 2)).body)
        series.update(profile.label_sets())
        return {dict(labels).get("comm") for labels in series}

    for name, awaited in (shell_word(SHORT_EVIL), SHORT_ESCAPED), ("n$((n += 1))", "[other]"):
        started = guest.run(f"(while :; do printf %s {name} > /proc/self/comm; done) & echo $!")
        try:
            wait_until(lambda: awaited in commands())
            commands()
        finally:
            guest.run(f"kill -9 {int(started.stdout)}")
    assert sum(dict(labels).get("comm") != "[other]" for labels in series) <= MAX_SERIES


def vm_metrics(service, vm):
    text = service.get(metrics_path({"__param_vm": vm})).body.decode()
    return {name: float(value) for name, value in re.findall(r"(?m)^kvmprof_vm_(.*) (\S+)$", text)}


def debugfs_exits(host, pid):
    return int(host.control(f"""unshare -m sh -c 'mount -t debugfs none /sys/kernel/debug
        cat /sys/kernel/debug/kvm/{pid}-*/exits'""").stdout)


def test_a_vcpus_times_and_exits_are_those_of_proc_and_debugfs(host, guests, service):
    """The truth is read before and after kvmprof's."""
    guest = guests[0]
    tid, = Vmm(host, guest.pid).vcpu_threads()

    def truth():
        clocks, stat, uptime = host.control(
            f"cd /proc/{guest.pid}/task/{tid}; cat schedstat stat /proc/uptime").stdout.splitlines()
        ran, waited, _ = map(int, clocks.split())
        fields = stat.rpartition(")")[2].split()
        return {"ran": ran / 1e9, "steal": waited / 1e9, "guest": int(fields[40]) / 100,
                "age": float(uptime.split()[0]) - int(fields[19]) / 100,
                "exits": debugfs_exits(host, guest.pid)}

    with guest.working():
        before, shown, after = truth(), vm_metrics(service, guest.name), truth()
    print(before, shown, after)
    times = {state: shown[f'vcpu_seconds_total{{state="{state}"}}']
             for state in ("guest", "host", "halted", "steal")}
    ours = times | {"ran": times["guest"] + times["host"], "age": sum(times.values()),
                    "exits": shown["exits_total"]}
    for name in "ran", "steal", "age", "exits":
        assert before[name] - 0.02 <= ours[name] <= after[name] + 0.02, name
    # The kernel samples this clock, which may so be ahead of the time on a CPU.
    assert 0.9 * min(before["guest"], before["ran"]) <= ours["guest"] <= after["guest"] + 0.02
    assert shown["vcpu_threads"] == shown["guest_kernel_known"] == 1
    assert 0 < shown["hold_seconds_total"] < times["halted"] + times["host"] + times["steal"]


@pytest.fixture
def prometheus(service, tmp_path):
    """With the manual's configuration, on this host and in a hurry."""
    text, = documented_blocks("Prometheus", "yaml")
    for documented, ours in {
            "kvm7:9477": service.authority, "/etc/prometheus/kvmprof-token": service.token_file,
            "/etc/prometheus/kvmprof-ca.pem": service.certificate, "interval: 15s": "interval: 4s",
            "interval: 1m": "interval: 2s"}.items():
        assert documented in text
        text = text.replace(documented, str(ours))
    with closing(Prometheus(tmp_path, text)) as server:
        yield server


def test_prometheus_finds_the_vms_and_stores_known_exits(host, guests, prometheus):
    """Each line makes the guest write to a port 500 times, and halt."""
    program = build_program("counted_vmm", host.shared)
    vmm = host.spawn(f"exec {program} --name={EVIL_VM} --uuid={UUID} "
                     "< <(echo; echo; echo; sleep 1h)")
    try:
        wait_until(lambda: (vmm.folder / "out").read_text() == "halted\n" * 3)
        exits = debugfs_exits(host, vmm.pid)
        (labels, _), = wait_until(lambda: prometheus.query(f"kvmprof_vm_exits_total == {exits}"
                                                           f" and on (uuid) up{{uuid='{UUID}'}}"))
        assert (labels["vm"], labels["rack"]) == (EVIL_VM_ESCAPED, "r12")
        reasons = {labels["reason"]: count for labels, count in prometheus.query(
            f"kvmprof_vm_exits_by_reason_total{{uuid='{UUID}'}}")}
        assert (reasons["io"], reasons["halt"], reasons["mmio"]) == (1500, 3, 0)
        wait_until(lambda: {labels["vm"] for labels, _ in prometheus.query("up == 1")}
                   >= {HOST_ALONE, "stock", "newer"})
        assert prometheus.query("{exported_vm!=''} or {exported_uuid!=''}") == []
    finally:
        vmm.send_signal(signal.SIGKILL, group=True)
    wait_until(lambda: UUID not in {each["labels"].get("uuid") for each in prometheus.targets()})


def test_the_last_seconds_are_a_recording(host, guests, service, pprof, kvmprof, installed_perf):
    guest, path = guests[0], host.shared / "served.data"
    with guest.working():
        wait_until(lambda: ending_in(pprof(guest.name), WORKLOAD_STACK))
        asked = host.uptime()
        path.write_bytes(service.get("/perf.data?seconds=20").body)
        answered = host.uptime()
    samples = script_samples(kvmprof("script", "-i", path).stdout)
    assert asked - 21 <= min(float(sample.time) for sample in samples)
    assert max(float(sample.time) for sample in samples) <= answered + 0.01
    rows = report_rows(kvmprof("report", "-i", path, "--stdio", "-n", "--no-children", "-g", "none",
                               "--vm", "stock", "-s", "comm,symbol").stdout)
    assert ("guest_workload", "[u] spin_leaf") in {row.keys for row in rows}
    dumped = installed_perf("report", "-D", "-i", path).stdout
    assert dumped.count("PERF_RECORD_SAMPLE(IP,") == len(samples)

    # A slow host reads its vCPUs' times rarely, so `why` gets the whole history.
    path.write_bytes(service.get("/perf.data").body)
    vcpu, = json.loads(kvmprof("why", "-i", path, "stock", "--json").stdout)["vcpus"]
    guest_ticks = int(host.control(f"cut -d' ' -f43 /proc/{guest.pid}/stat").stdout)
    assert 0 < vcpu["guest_ns"] <= guest_ticks * 1e7


def test_sigterm_leaves_the_guest_as_it_was(host, guests, server):
    guest, vmm = guests[0], Vmm(host, guests[0].pid)
    with guest.working():
        wait_until(vmm.is_traced)
        server.job.send_signal(signal.SIGTERM)
        notes = server.job.wait(0).stderr
        assert vmm.state() == server.vmm_before
        rounds = guest.rounds()
        wait_until(lambda: guest.rounds() > rounds + 20)
    assert_harmless(notes)
    assert "got stuck" not in notes
