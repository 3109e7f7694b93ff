"""Inlined frames and source lines, in a program whose own text gives the answers."""

import collections
import re
from pathlib import Path

import pytest

from support.parse import report_rows

SOURCE = Path(__file__).parent.parent / "programs/inlined_calls.cpp"


def line(mark):
    lines = SOURCE.read_text().splitlines()
    return next(f"{SOURCE.name}:{number}" for number, text in enumerate(lines, 1)
                if text.endswith(f"// mark: {mark}"))


@pytest.fixture
def record(kvmprof, compile_program):
    def run(method):
        program = compile_program("inlined_calls", "-mno-omit-leaf-frame-pointer")
        kvmprof("record", "-e", "cpu-clock:u", "-F", 1000, "--call-graph", method, program)
    return run


def usual_stack(kvmprof, *options):
    """The lines of the most frequent stack, without addresses."""
    text = re.sub(r"(?m)^\t *[0-9a-f]+ ", "", kvmprof("script", *options).stdout)
    stacks = collections.Counter(block.strip() for block in text.split("\n\n"))
    return [text.strip() for text in stacks.most_common(1)[0][0].splitlines()]


def test_dwarf_stacks_show_inlined_functions(kvmprof, record):
    record("dwarf")
    assert usual_stack(kvmprof, "-F", "ip,sym")[:4] == [
        "shapes::inner (inlined)", "shapes::middle (inlined)", "shapes::outer", "main"]
    assert usual_stack(kvmprof, "-F", "ip,sym", "--no-inline")[:2] == ["shapes::outer", "main"]
    assert usual_stack(kvmprof, "-F", "ip,sym", "--no-demangle")[:3] == [
        "_ZN6shapes5innerEi (inlined)", "_ZN6shapes6middleEi (inlined)", "_ZN6shapes5outerEi"]
    assert usual_stack(kvmprof, "-F", "ip,sym,srcline")[:8] == [
        "shapes::inner", f"{line('loop')} (inlined)",
        "shapes::middle", f"{line('calls inner')} (inlined)",
        "shapes::outer", line("calls middle"), "main", line("calls outer")]


def test_other_stacks_show_them_when_asked(kvmprof, record):
    record("fp")
    assert usual_stack(kvmprof, "-F", "ip,sym")[0] == "shapes::outer"
    assert usual_stack(kvmprof, "-F", "ip,sym", "--inline")[0] == "shapes::inner (inlined)"


def test_report_has_rows_for_inlined_functions_and_lines(kvmprof, record):
    record("dwarf")

    def shares(*options):
        rows = report_rows(kvmprof("report", "-n", "-g", "none", *options).stdout)
        return {row.keys[-1]: row.percents for row in rows}

    by_symbol = shares()
    assert by_symbol["[.] shapes::outer"][1] > 80
    assert by_symbol["[.] shapes::inner (inlined)"][0] > 80
    assert by_symbol["[.] shapes::inner (inlined)"][1] == 0
    assert shares("--no-children", "-s", "srcline")[line("loop")][0] > 80
    assert shares("--no-children", "-s", "srcfile")[SOURCE.name][0] > 80
    graph = kvmprof("report", "--no-children", "-g", "folded,srcline").stdout
    assert f"{line('calls middle')};main {line('calls outer')};" in graph
