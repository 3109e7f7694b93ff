"""A guest moves from one VMM to another while `serve` looks into it."""

from contextlib import closing

from kvmlab import Guest
from kvmlab.service import serving
from support.prometheus_server import installed
from support.scraping import WORKLOAD_STACK, ending_in, fetch_by_url, wait_for_targets
from support.vmms import Vmm, wait_until

UUID = "0d9f6b1e-52c3-4a70-8e14-7b3a9c5d2f60"
CHANNEL = "unix:/tmp/migration.sock"


def test_a_migrated_guest_keeps_its_labels_and_names(host, tmp_path):
    same_vm = ["-name", "guest=mover", "-uuid", UUID]
    source = Guest.start(host, "source", qemu=same_vm)
    source.wait_until_ready()
    with serving(host, ["--vm", "all"]) as (service, job), closing(installed("go", tmp_path)) as go:
        def workloads_labels():
            found = wait_until(lambda: ending_in(fetch_by_url(go, service, UUID), WORKLOAD_STACK))
            return found[0].labels

        source.start_workload()
        assert wait_for_targets(service, ["mover"])["mover"]["__param_vm"] == UUID
        labels = workloads_labels()
        assert (labels["vm"], labels["uuid"], labels["comm"]) == ("mover", UUID, "guest_workload")

        destination = Guest.start(host, "destination", qemu=[*same_vm, "-incoming", CHANNEL])
        assert destination.qmp("query-status")["status"] == "inmigrate"
        both = {str(source.pid), str(destination.pid)}
        wait_until(lambda: both == {each["__param_vm"] for each in service.target_labels()
                                    if each["vm"] == "mover"})
        source.qmp("migrate-set-parameters", **{"max-bandwidth": 1 << 40, "downtime-limit": 10000})
        source.qmp("migrate", uri=CHANNEL)
        wait_until(lambda: source.qmp("query-migrate")["status"] == "completed")
        source.stop()

        wait_until(lambda: service.targets()["mover"]["__param_vm"] == UUID)
        moved = service.targets()["mover"]
        assert (moved["uuid"], moved["__meta_kvmprof_pid"]) == (UUID, str(destination.pid))
        assert workloads_labels() == labels
    print(job.wait(0).stderr)
    assert not any(each.tracer for each in Vmm(host, destination.pid).vcpu_threads().values())
    rounds = destination.rounds()
    wait_until(lambda: destination.rounds() > rounds + 20)
    destination.stop()
