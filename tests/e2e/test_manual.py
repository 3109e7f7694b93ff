"""The man pages and the shells' completion, which the build writes next to the program."""

import os
import re
import shutil
import subprocess

import pytest

from support import usage
from support.tmux import Tmux

SETUP = {
    "bash": """source {manual}/bash/kvmprof
               bind 'set page-completions off' 'set completion-query-items 0'""",
    "zsh": """fpath=({manual}/zsh $fpath); autoload compinit; compinit -D -u
              bindkey -e; LISTMAX=1000""",
}


@pytest.fixture(scope="module")
def manual(kvmprof_path, require):
    folder = kvmprof_path.parent / "manual"
    require(folder.exists(), "the target 'manual' is not built")
    return folder


def test_man_pages_render_and_have_all_of_the_help(kvmprof, manual, require):
    require(shutil.which("groff"), "groff is not installed; run tools/setup")
    commands = [[], *usage.commands(kvmprof)]
    pages = [manual / "man1" / ("-".join(["kvmprof", *words]) + ".1") for words in commands]
    assert sorted(pages) == sorted((manual / "man1").iterdir())
    for words, page in zip(commands, pages):
        groff = subprocess.run(["groff", "-man", "-ww", "-Tutf8", "-P-cbou", page], check=True,
                               capture_output=True, encoding="utf-8")
        assert groff.stderr == "", page
        help_text = kvmprof(*words, "--help").stdout
        rendered = " ".join(groff.stdout.split())
        for title in ("Options", "Examples"):
            assert " ".join(" ".join(usage.section(help_text, title)).split()) in rendered, page


@pytest.fixture(scope="module", params=["bash", "zsh"])
def shell(request, kvmprof_path, manual, require, tmp_path_factory):
    """An interactive shell whose kvmprof sees two VMs, one of them with a hostile name."""
    require(shutil.which(request.param), f"{request.param} is not installed; run tools/setup")
    folder = tmp_path_factory.mktemp(request.param)
    for name in ("bin", "root.d"):
        (folder / name).mkdir()
    for name in ("old run.data", "root.txt"):
        (folder / name).touch()
    (folder / "bin/kvmprof").write_text(f"""#!/bin/sh
        [ "$1" = guest ] || exec {kvmprof_path} "$@"
        printf '%s 1 qemu 1\\n' NAME web1 'x$(id)'""")
    (folder / "bin/kvmprof").chmod(0o755)
    (folder / "setup").write_text(SETUP[request.param].format(manual=manual))
    with Tmux(folder, width=250, height=150) as tmux:
        if request.param == "zsh":
            tmux.type("exec zsh -f\n")
        tmux.shell(f"source ./setup; PATH={folder}/bin{os.pathsep}$PATH")
        assert tmux.wait_for_exit() == 0
        yield tmux


def screen_after(shell, keys):
    """Types on an empty screen, and waits until the shell has dealt with it."""
    shell.press("C-u", "C-l")
    shell.wait_until(lambda screen: "@" not in screen)
    shell.type(f"kvmprof {keys}@")
    return shell.wait_for("@")


@pytest.mark.parametrize("typed, completed", [
    ("ann", "annotate"),
    ("--no-p", "--no-pager"),
    ("--buildid-dir x gu", "--buildid-dir x guest"),
    ("guest kall", "guest kallsyms"),
    ("help exits li", "help exits live"),
    ("kvm --host stat rep", "kvm --host stat report"),
    ("kvm report --hier", "kvm report --hierarchy"),
    ("diff --baseline-o", "diff --baseline-only"),
    ("record --no-inh", "record --no-inherit"),
    ("export --format pp", "export --format pprof"),
    ("list --raw", "list --raw-dump"),
    ("report --color=n", "report --color=never"),
    ("report --percentage r", "report --percentage relative"),
    ("report -ns comm,sy", "report -ns comm,symbol"),
    ("script -F +vc", "script -F +vcpu"),
    ("annotate -M i", "annotate -M intel"),
    ("exits report --event io", "exits report --event ioport"),
    ("record --call-graph d", "record --call-graph dwarf"),
    ("record -e cpu-cl", "record -e cpu-clock"),
    ("list tra", "list tracepoint"),
    ("report -i ol", r"report -i old\ run.data"),
    ("report --input=ol", r"report --input=old\ run.data"),
    ("diff ol", r"diff old\ run.data"),
    ("report --symfs ro", "report --symfs root.d/"),
    ("report --guestroot web1=ol", r"report --guestroot web1=old\ run.data"),
    ("record --vm w", "record --vm web1"),
    ("guest ps w", "guest ps web1"),
    ("top --vm x", r"top --vm x\$\(id\)"),
    ("record -g -- sha256s", "record -g -- sha256sum"),
])
def test_completes(shell, typed, completed):
    screen = screen_after(shell, f"{typed}\t")
    assert re.search(r"kvmprof (.*?) ?@", screen)[1] == completed


def test_offers_every_option_of_every_command(shell, kvmprof):
    for words in [[], *usage.commands(kvmprof)]:
        # bash lists at the second Tab.
        screen = screen_after(shell, " ".join([*words, "-\t\t"]))
        offered = set(re.findall(r"(?<!\S)--?\w[\w-]*", screen))
        assert usage.options(kvmprof(*words, "--help").stdout) <= offered, screen
