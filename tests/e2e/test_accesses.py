"""Memory accesses, registers and the rare sort keys, on made-up recordings, against perf."""

import pytest

from support import crafted
from support.branches import (ADDR, CALLCHAIN, DATA_SRC, PAGE_SIZES, PHYS_ADDR, REGS_INTR,
                              REGS_USER, TRANSACTION, USER_CONTEXT, WEIGHT_STRUCT, Program,
                              Recording)
from support.parse import report_counts, report_rows

RAW_EVENT = 4
HEAP = 0x7f0000000000
FIELDS = (ADDR | DATA_SRC | WEIGHT_STRUCT | PHYS_ADDR | PAGE_SIZES | TRANSACTION | REGS_USER
          | REGS_INTR)


def data_source(op=2, level=0, snoop=0, lock=0, tlb=0, number=0, remote=0, blocked=0, hops=0):
    return (op | level << 5 | snoop << 19 | lock << 24 | tlb << 26 | number << 33 | remote << 37
            | blocked << 40 | hops << 43)


L1_HIT = data_source(level=0xa, snoop=2, tlb=0x1a)
STORE_MISS = data_source(op=4, level=0xc, snoop=1, lock=2, tlb=0x24, blocked=2)
REMOTE_RAM = data_source(level=2, snoop=16, tlb=1, number=13, remote=1, blocked=4, hops=4)


@pytest.fixture(scope="module")
def program(compile_program):
    return Program(compile_program("known_calls", "-O0", "-fPIE", "-pie"))


@pytest.fixture(autouse=True)
def accesses(program, tmp_path):
    recording = Recording(FIELDS, kind=RAW_EVENT).add(
        crafted.comm(b"calls"), program.mappings(), crafted.mapping(b"//anon", HEAP))
    spin, add = program.symbols["spin"], program.symbols["add"]
    recording.sample(spin + 4, address=program.symbols["sink"] + 4, source=L1_HIT,
                     weights=(5, 7, 2), times=6)
    recording.sample(add + 1, address=HEAP + 0x48, source=STORE_MISS, weights=(80, 90, 3), cpu=1,
                     transaction=0x26, times=3)
    recording.sample(add + 4, address=0x1050, source=REMOTE_RAM, weights=(400, 1, 4), cpu=1,
                     transaction=0xff << 32 | 1)
    recording.save(tmp_path / "perf.data")


def table(text):
    """Without the empty columns of IPC, which perf adds to any key with a symbol."""
    return [(row.percents, row.samples, [key for key in row.keys if key != "-"])
            for row in report_rows(text)]


@pytest.mark.parametrize("options", [
    "--mem-mode -s local_weight,mem,sym,snoop,tlb,locked,blocked,local_ins_lat",
    "--mem-mode -s symbol_iaddr,phys_daddr,data_page_size",
    "-s weight,ins_lat,code_page_size",
    "-s symbol_size,dso_size,addr,transaction"])
def test_rows_are_those_of_perf(kvmprof, installed_perf, options):
    ours, theirs = (table(tool("report", "--stdio", "-n", *options.split()).stdout)
                    for tool in (kvmprof, installed_perf))
    assert ours == theirs and ours


def test_accesses_count_by_weight_and_data_has_names(kvmprof):
    text = kvmprof("report", "--mem-mode", "-n").stdout
    assert "# Total weight : 670\n" in text
    assert [(row.percents[0], row.keys[4]) for row in report_rows(text)] == [
        (59.70, "[.] 0x0000000000001050"), (35.82, f"[.] 0x0000{HEAP + 0x48:x}"),
        (4.48, "[.] sink+0x4")]
    assert report_counts(kvmprof("report", "-n", "-s", "dso_daddr").stdout)["known_calls"] == 6
    assert report_counts(kvmprof("report", "-n", "-s", "retire_lat").stdout) == {
        "12": 6, "9": 3, "4": 1}


def test_sockets_are_those_of_the_header(kvmprof, tmp_path):
    assert report_counts(kvmprof("report", "-n", "-s", "socket").stdout) == {"000": 6, "001": 4}
    chosen = kvmprof("report", "-n", "--socket-filter", "1").stdout
    assert report_counts(chosen) == {"add": 4} and "# Processor Socket: 1\n" in chosen
    (tmp_path / "perf.data").write_bytes(crafted.start() + crafted.sample())
    assert "sockets" in kvmprof("report", "--socket-filter", "0", status=1).stderr


def test_a_cache_line_is_one_row_for_each_process(kvmprof, tmp_path):
    recording = Recording(ADDR).add(crafted.mapping(b"//anon", HEAP),
                                    crafted.mapping(b"//anon", HEAP, pid=7))
    for offset in 0x40, 0x48, 0x7f, 0x80:
        recording.sample(1, address=HEAP + offset)
    recording.sample(1, address=HEAP + 0x40, pid=7, times=2).save(tmp_path / "perf.data")
    rows = report_rows(kvmprof("report", "-n", "-s", "dcacheline").stdout)
    assert [(row.samples, int(row.keys[0][4:], 16) - HEAP) for row in rows] == [
        (3, 0x40), (2, 0x40), (1, 0x80)]


def test_callers_have_their_own_size_and_never_the_samples_address(kvmprof, program, tmp_path):
    chain = [USER_CONTEXT, program.symbols["spin"], program.after_call("heavy", "spin")]
    Recording(CALLCHAIN).add(program.mappings()).sample(chain[1], chain=chain).save(
        tmp_path / "perf.data")
    rows = report_rows(kvmprof("report", "-n", "-s", "sym,symbol_size").stdout)
    assert {row.keys[0][4:]: int(row.keys[1]) for row in rows} == {
        name: sum(each.size for each in program.functions[name]) for name in ("spin", "heavy")}
    assert report_counts(kvmprof("report", "-n", "-s", "addr,sym").stdout) == {"spin": 1}


@pytest.mark.parametrize("fields", [
    "addr,data_src,weight,ins_lat,ip,phys_addr,data_page_size,code_page_size", "ip,iregs,uregs"])
def test_script_prints_the_fields_as_perf_does(kvmprof, installed_perf, fields):
    ours, theirs = (tool("script", "-F", fields).stdout.splitlines()
                    for tool in (kvmprof, installed_perf))
    # perf cuts the last sample's long description of its access.
    assert ours[:9] == theirs[:9] and ours[9][:110] == theirs[9][:110]


def test_script_names_the_fields_that_perf_would_add(kvmprof):
    plain = kvmprof("script")
    assert "|OP" not in plain.stdout
    assert "-F +data_src,+ins_lat,+phys_addr,+data_page_size,+code_page_size" in plain.stderr
    assert "more fields" not in kvmprof("script", "-F", "+data_src").stderr


@pytest.mark.parametrize("options", [[], ["--raw-trace"]])
def test_rows_go_by_what_a_tracepoint_prints(kvmprof, installed_perf, tmp_path, options):
    (tmp_path / "perf.data").write_bytes(
        crafted.tracepoint('"first %lu", REC->a')
        + b"".join(crafted.sample(fields=pair) for pair in [(1, 2), (1, 3), (1, 3), (4, 2)]))
    ours, theirs = (report_counts(tool("report", "--stdio", "-n", "-s", "trace", *options).stdout)
                    for tool in (kvmprof, installed_perf))
    assert ours == theirs and sorted(ours.values()) == ([1, 1, 2] if options else [1, 3])
    assert "--sort trace" in kvmprof("report").stderr
