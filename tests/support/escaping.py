"""Text that would harm a terminal, and for each command the runs in which it meets such text."""

import re

CONTROLS = "\x1b[31m\n\r\x07\x7f\u009b\u202e\u2066\u200f\u2028"
EVIL = b"<" + CONTROLS.encode() + b"\x9b>"
ESCAPED = (r"<\x1b[31m\x0a\x0d\x07\x7f\xc2\x9b\xe2\x80\xae\xe2\x81\xa6\xe2\x80\x8f\xe2\x80\xa8"
           r"\x9b>")
# Each kind once, within the 15 bytes of a task's name.
SHORT_EVIL = b"<\x1b[31m\n\xe2\x80\xae\x9b>"
SHORT_ESCAPED = r"<\x1b[31m\x0a\xe2\x80\xae\x9b>"
RAW_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u200f\u2028\u202e\u2066\udc80-\udcff]")

# For tests/e2e/test_hostile_files.py.
ON_RECORDINGS = [
    "report --stdio --header -I", "report --stdio --group --sort comm,pid,vm,dso,symbol,srcline",
    "report --stdio --hierarchy -v --sort srcfile,symbol", "report --stdio -t ,", "report --stats",
    "report --stdio --sort owner,guest_cgroup", "report --stdio --vm none",
    "report --stdio --owner none", "script --header --show-task-events --show-mmap-events",
    "script -F +srcline,+vm,+owner,+guest_cgroup", "annotate --stdio -l",
    "diff perf.data perf.data", "evlist -v", "evlist -g", "buildid-list", "buildid-list -H",
    "inject -v --buildid-all -i perf.data -o copy.data", "buildid-cache -M perf.data",
    "archive", "export", "export -e none", "export --levels guest_cgroup",
    "export --format flamegraph", "kvm -i perf.data report --stdio",
    "report -D", "report --mmaps", "script -L --show-kernel-path --per-event-dump",
    "exits report -i exits.data --sort vm,device,comm", "exits report -i exits.data --steal",
    "exits report -i exits.data --vm none", "kvm -i exits.data stat report --vm none",
    "report --json -v --sort comm,pid,vm,dso,symbol,srcline,host,guest_cgroup",
    "diff --json perf.data perf.data", "exits report --json exits.data --sort vm,device,comm",
    "why -i exits.data", "why -i exits.data --json", "why -i exits.data none"]
# For tests/lab/test_escaping.py. The process VMM has a hostile name, as has a task of `stock`.
ON_RUNNING_VMS = [
    "guest list", "guest list --vm VMM", "guest kallsyms VMM", "guest modules VMM",
    "guest ps -Tfw stock", "guest stacks stock", "record --vm VMM -o hostile.data sleep 0.1",
    "exits record --vm VMM -o hostile.data sleep 0.1", "why VMM -d 1",
    "stat --vm VMM --timeout 1", "stat -p VMM --per-thread -x, --timeout 1",
    "exits live --vm stock --guest-tasks --sort vm,comm",
    "serve --vm VMM --listen unix:/tmp/escaping.sock",
    "top --vm stock --guest-tasks --stdio --sort comm,dso"]
SHOW_NO_GUESTS_TEXT = ["check", "list"]


def shell_word(text):
    """For any bytes, in bash and in busybox."""
    return '"$(printf \'' + "".join(f"\\{byte:03o}" for byte in text) + '\')"'


def assert_harmless(shown):
    # A row of a hexadecimal dump ends with whatever its 16th byte is.
    text = re.sub(r"(?m)^\.  \w{4}: .{66}$", "", shown)
    assert RAW_CONTROL.findall(shown) == [] and "[31m\n" not in text, shown
