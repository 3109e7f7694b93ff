"""The manual against the program, and against the perf that it describes."""

import re
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
FROM_PERF = (PROJECT / "docs/from-perf.md").read_text()
LONG_OPTION = r"(?<![\w-])--\w[\w-]*"
MISSING = {command: re.findall(LONG_OPTION, options) for command, options in re.findall(
    r"(?m)^\| `([a-z -]+)` \| (.*) \|$", FROM_PERF.split("## Missing options")[1].split("##")[0])}
PERF_COMMANDS = ["record", "report", "script", "top", "annotate", "diff", "list", "evlist",
                 "buildid-list", "kvm", "kvm stat report", "kvm stat live"]


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert [page.name for page in pages if f"docs/{page.name}" not in readme.read_text()] == []


@pytest.mark.parametrize("command", PERF_COMMANDS)
def test_exactly_the_missing_options_are_listed(kvmprof, installed_perf, require, command):
    require(installed_perf.is_the_model, "the list is for perf 6.1", optional=True)
    usage = installed_perf(*command.split(), "-h", status=None)
    perfs = re.findall(rf"(?m)^ {{2,8}}(?:-\w, )?({LONG_OPTION})", usage.stdout + usage.stderr)
    shown = kvmprof(*command.split(), "--help").stdout.replace("[no-]", "")
    ours = {name.replace("--no-", "--") for name in re.findall(LONG_OPTION, shown)}
    assert perfs
    assert set(MISSING.get(command, [])) == {
        name for name in perfs if name.replace("--no-", "--") not in ours}


@pytest.mark.parametrize("command", MISSING)
def test_missing_options_are_refused_by_name(kvmprof, command):
    for option in MISSING[command]:
        assert option in kvmprof(*command.split(), option, status=2).stderr
