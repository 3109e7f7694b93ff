"""Recordings of a whole machine, made on the lab's host so that nothing else is in them."""

import re
import shutil

import pytest

from support.recording import in_function, samples

RECORD = "kvmprof record -e cpu-clock -F 500"


@pytest.fixture(scope="module")
def programs(host, spinner, compile_program):
    for name in ("first", "second"):
        shutil.copy(spinner, host.shared / name)
    shutil.copy(compile_program("bpf_loader", "-lbpf"), host.shared)


@pytest.fixture
def spinning(host, programs, installed_perf):
    """Records while `first` runs as root, and `second` as nobody in a cgroup. Returns which of them
    perf then finds at work."""
    def record(options):
        host.run(f"""
            echo +pids > /sys/fs/cgroup/cgroup.subtree_control
            mkdir -p /sys/fs/cgroup/second
            ./first 100000 & first=$!
            setpriv --reuid nobody ./second 100000 & second=$!
            echo $second > /sys/fs/cgroup/second/cgroup.procs
            until grep -q second /proc/$second/comm; do sleep 0.1; done
            {RECORD} {options} -o spinning.data -- sleep 0.5; status=$?
            kill $first $second; exit $status""")
        read = samples(installed_perf, "-i", host.shared / "spinning.data")
        return {sample.comm for sample in in_function("leaf", read)}
    return record


@pytest.mark.parametrize("options, expected", [
    ("-a", {"first", "second"}),
    ("-C 0", {"first", "second"}),
    ("-u nobody", {"second"}),
    ("-a -G second", {"second"}),
])
def test_targets(spinning, options, expected):
    assert spinning(options) == expected


@pytest.mark.parametrize("options, files", [
    ("-o kernel.data true", "kernel.data"),
    ("-o later.data --switch-output=1s sleep 3", "later.data.*")], ids=["first", "later"])
def test_modules_and_bpf_programs_lie_where_the_kernel_says(host, programs, installed_perf,
                                                            options, files):
    host.run(["./bpf_loader", f"{RECORD} -a {options} && cp /proc/modules modules && "
                              "grep -F '[bpf]' /proc/kallsyms > bpf"])
    dump = installed_perf("script", "-f", "-D", "-i", max(host.shared.glob(files))).stdout

    expected = {(line.split()[0], line.split()[2])
                for line in (host.shared / "bpf").read_text().splitlines()}
    assert len(expected) == 2
    assert set(re.findall(r"KSYMBOL addr (\w+) .* name (\w+)", dump)) == expected

    modules = [line.split() for line in (host.shared / "modules").read_text().splitlines()]
    assert modules
    for name, size, _, _, _, address, *_ in modules:
        assert f"MMAP -1/0: [{address}({int(size):#x}) @ 0]: x [{name}]" in dump


def test_program_of_a_container_that_has_ended(host, programs, installed_perf):
    """The program is on a file system that only its own mount namespace has."""
    host.run(f"""{RECORD.replace("record", "--buildid-dir cache record")} -o container.data \\
        unshare --mount sh -c 'mkdir -p private && mount -t tmpfs tmpfs private &&
                               cp first private/hidden && private/hidden 500'""")
    script = installed_perf("--buildid-dir", host.shared / "cache", "script", "-f",
                            "-i", host.shared / "container.data").stdout
    assert script.count(" leaf+") > 50


def test_old_kernel_falls_back_from_deferred_stacks(host, programs, installed_perf):
    host.run(f"{RECORD} --call-graph fp,defer -o defer.data ./first 300 </dev/null 2>defer.notes")
    assert "cannot defer stacks" in (host.shared / "defer.notes").read_text()
    read = samples(installed_perf, "-i", host.shared / "defer.data")
    assert ["leaf", "outer", "work", "main"] in [sample.stack[:4] for sample in read]


def test_old_kernel_reads_the_counts_of_one_thread(host, programs, installed_perf):
    notes = host.run("kvmprof record -e '{cpu-clock,task-clock}:S' -F 500 -o counts.data "
                     "./first 200 1 </dev/null").stderr
    assert "the modifier S does not follow new threads" in notes
    read = samples(installed_perf, "-i", host.shared / "counts.data")
    assert {sample.event.split(":")[0] for sample in read} == {"cpu-clock", "task-clock"}
    assert len({sample.tid for sample in read}) == 1


def test_the_idle_stack_is_named_back_into_the_init_text(host):
    listing = host.run(f"{RECORD} -a -g -o idle.data sleep 0.5 && "
                       "kvmprof script -i idle.data --comms swapper -F ip,sym").stdout
    assert " start_kernel\n" in listing
