"""What perf has and kvmprof will not is refused by name, with a reason and what to use."""

import pytest


@pytest.mark.parametrize("line, name, advice", [
    ("script -s x.py", "-s", "pipe 'kvmprof script"), ("script -Gsx.py", "-s", "Python"),
    ("script --dlfilter=x.so", "--dlfilter", "--comms"), ("script --dlfil x", "--dlfilter", "plug"),
    ("record --clang-path /bin/clang true", "--clang-path", "--filter"),
    ("report --gtk", "--gtk", "--tui"), ("kvm report --gtk", "--gtk", "--tui"),
    ("sched record", "'sched'", "--off-cpu"), ("help probe", "'probe'", "tracefs")])
def test_a_refusal_says_what_to_use(kvmprof, line, name, advice):
    result = kvmprof(*line.split(), status=2)
    assert name in result.stderr.splitlines()[0] and advice in result.stderr
    assert result.stdout == ""


def test_refused_options_are_neither_offered_nor_suggested(kvmprof):
    assert "dlfilter" not in kvmprof("script", "--help").stdout
    assert "dlfilter" not in kvmprof("script", "--dlfitler", status=2).stderr
