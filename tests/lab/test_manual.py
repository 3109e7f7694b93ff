"""Runs the examples of the README and the guide, while the guest `stock` stands in for web1.

What needs sudo runs on the lab's host. The rest reads the same folder from outside, to save time.
"""

import re
import shlex
import shutil
import signal
import tarfile
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
UNTIL_QUIT = ("top", "exits live")


def examples_of(page):
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", (PROJECT / page).read_text())
    lines = (shlex.split(line, comments=True) for line in "".join(blocks).splitlines())
    return [words for words in lines if "kvmprof" in words[:2]]


@pytest.fixture
def run_examples(host, guests, guest_root, kvmprof, tmp_path):
    guest = guests[0]
    folder = host.shared / tmp_path.name
    shutil.copytree(guest_root, folder / "root")
    shutil.copy(guest.kallsyms, folder / "kallsyms")

    def on_host(words):
        job = host.spawn(f"cd {folder} && exec {shlex.join(words)}")
        if " ".join(words[1:]).startswith(UNTIL_QUIT):
            try:
                host.run(f"until grep -q % {job.folder}/out; do sleep 0.5; done")
            finally:
                job.send_signal(signal.SIGINT)
        return job.wait()

    def run(words):
        text = shlex.join(words).replace("/mnt/web1", "root").replace("sleep 10", "sleep 3")
        text = text.replace("why web1", "why web1 -d 1")
        words = shlex.split(re.sub(r"web1(?!\.)", guest.name, text))
        result = on_host(words[1:]) if words[0] == "sudo" else kvmprof(*words[1:], cwd=folder)
        print(f"$ {text}\n{result.stderr}{result.stdout[:1500]}")
        return result.stdout

    guest.run("/opt/dynamic /run/dynamic &")
    yield lambda page: ({shlex.join(words): run(words) for words in examples_of(page)}, folder)
    guest.run("killall dynamic; rm -f /run/dynamic")


def output_of(outputs, pattern):
    found = [text for command, text in outputs.items() if re.search(pattern, command)]
    assert found, f"no example matches {pattern}"
    return found[0]


def test_readme(run_examples):
    outputs, _ = run_examples("README.md")
    assert "[g] do_syscall_64" in output_of(outputs, "kvmprof report$")
    assert "[u] spin_leaf" in output_of(outputs, "kvmprof report$")
    assert re.search(r"dynamic \(\d+\) ran", output_of(outputs, "why"))
    assert "of steal in all" in output_of(outputs, "exits report")
    assert re.search(r"\[g\] [a-z_]+", output_of(outputs, "report --guestkallsyms"))


def test_guide(run_examples, guests):
    outputs, folder = run_examples("docs/guide.md")
    assert guests[0].run("uname -r").stdout.strip() in output_of(outputs, "guest list")
    assert "-i why.data" in output_of(outputs, "kvmprof why")
    assert "in state S" in output_of(outputs, "guest stacks")
    assert (folder / "wall.html").read_text().startswith("<!")
    assert "of steal in all" in output_of(outputs, "exits report")
    assert "[g] do_syscall_64" in output_of(outputs, "kvmprof report$")
    assert re.search(r"dynamic +\d+ +\[u\] spin_leaf", output_of(outputs, "guest_pid"))
    assert re.search(r"(?s) do_syscall_64\+.* main\+", output_of(outputs, "script"))
    assert "spin_leaf" in output_of(outputs, "diff")
    assert (folder / "web1.html").read_text().startswith("<!")
    with tarfile.open(folder / "perf.data.tar.bz2") as archive:
        assert any("opt/dynamic" in name for name in archive.getnames())
