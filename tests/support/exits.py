"""Makes up recordings of exits, and reads the tables of `exits report`."""

import re
import struct

INTEL, AMD = 1, 2
IO, HLT, CPUID, MSR_WRITE = 30, 12, 10, 32  # Intel's reasons
VMM = 100
KERNEL = 0xffffffff81000000

_REASON = (
    '"vcpu %u reason %s%s%s rip 0x%lx", REC->vcpu_id, (REC->isa == 1) ? '
    '__print_symbolic(REC->exit_reason & 0xffff, { 10, "CPUID" }, { 12, "HLT" }, '
    '{ 30, "IO_INSTRUCTION" }, { 33, "INVALID_STATE" }, { 39, "MONITOR_INSTRUCTION" }, '
    '{ 32, "MSR_WRITE" }, { 43, "TPR_BELOW_THRESHOLD" }, { 200, "NOT_YET_INVENTED" }) : '
    '__print_symbolic(REC->exit_reason, { 0x040 + 14, "PF excp" }, { 0x078, "hlt" }, '
    '{ 0x400, "npf" }), '
    '(REC->isa == 1 && REC->exit_reason & ~0xffff) ? " " : "", (REC->isa == 1) ? '
    '__print_flags(REC->exit_reason & ~0xffff, " ", { 0x80000000, "FAILED_VMENTRY" }) : "", '
    'REC->guest_rip')
# Each field has 8 bytes here, so that a reader who assumes a kernel's offsets fails.
_TRACEPOINTS = [
    ("kvm", "kvm_entry", ["vcpu_id"], '""'),
    ("kvm", "kvm_exit", ["exit_reason", "guest_rip", "isa", "vcpu_id", "info1", "info2"], _REASON),
    ("kvm", "kvm_pio", ["rw", "port"], '""'),
    ("sched", "sched_wakeup", ["pid"], '""'),
    ("kvm", "kvm_mmio", ["type", "gpa"], '""'),
    ("kvm", "kvm_fast_mmio", ["gpa"], '""')]
_MORE_TRACEPOINTS = [
    ("kvm", "kvm_msr", ["write", "ecx"], '""'),
    ("kvm", "kvm_userspace_exit", ["errno"], '""'),
    ("kvm", "kvm_fpu", ["load"], '""')]
_ENTRY, _EXIT, _PIO, _WAKEUP, _MMIO, _FAST_MMIO, _MSR, _USERSPACE_EXIT, _FPU = range(1, 10)
_TAKERS = ("unknown", "vm", "process", "kthread", "idle", "kvmprof")
_CPUS = 64
_SAMPLE_TYPE = 0x10587  # IDENTIFIER, IP, TID, TIME, CPU, PERIOD, RAW
_SAMPLE_ID_ALL, _CONTEXT_SWITCH = 1 << 18, 1 << 26


def _sized(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _field(declaration, offset, size):
    return f"\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:0;\n"


def _format(number, name, fields, printing):
    own = "".join(_field(f"u64 {name}", 8 + 8 * i, 8) for i, name in enumerate(fields))
    return _sized(f"name: {name}\nID: {number}\nformat:\n{_field('u16 common_type', 0, 2)}\n"
                  f"{own}\nprint fmt: {printing}\n")


def tracing_data(tracepoints=_TRACEPOINTS):
    blob = b"\x17\x08\x44tracing0.6\0\0\x08" + struct.pack("<I", 4096)
    page = (_field("u64 timestamp", 0, 8) + _field("local_t commit", 8, 8)
            + _field("int overwrite", 8, 1) + _field("char data", 16, 4080))
    blob += b"header_page\0" + _sized(page) + b"header_event\0" + _sized("\n")
    blob += struct.pack("<II", 0, len(tracepoints))
    for number, (system, *rest) in enumerate(tracepoints, 1):
        blob += system.encode() + b"\0" + struct.pack("<I", 1) + _format(number, *rest)
    return blob + bytes(16)


def _record(kind, misc, body):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def _string(text):
    stored = text.encode(errors="surrogateescape")
    return struct.pack("<II", 0, len(stored)) + stored


def _structure(fields):
    return struct.pack("<I", len(fields)) + fields


def _list(items):
    return struct.pack("<I", len(items)) + b"".join(items)


class ExitRecording:
    """Records go into the file in the order of the calls. Times are microseconds from second 1."""

    def __init__(self, scheduling=False, all_events=False, hostname=None, labels=None, wall_lead=0):
        self.scheduling = scheduling
        self.hostname = hostname
        self.tracepoints = _TRACEPOINTS + _MORE_TRACEPOINTS * all_events
        self.records = []
        if labels or wall_lead:
            pairs = [_structure(_string(key) + _string(labels[key])) for key in labels or ()]
            self._extension(12, 0, struct.pack("<BQ", 0, wall_lead) + _list(pairs))

    def handle(self, time, *exits):
        """Each exit is a reason and its length. The guest runs for a microsecond before each."""
        self.entry(time)
        for reason, length in exits:
            self.exit(time + 1, reason)
            self.entry(time := time + 1 + length)

    def entry(self, time, cpu=0, vcpu=0):
        self._sample(_ENTRY, time, cpu, vcpu, vcpu)

    def exit(self, time, reason, cpu=0, vcpu=0, rip=KERNEL, isa=INTEL):
        self._sample(_EXIT, time, cpu, vcpu, reason, rip, isa, vcpu, 0, 0)

    def port_write(self, time, port, cpu=0, vcpu=0):
        self._sample(_PIO, time, cpu, vcpu, 1, port)

    def kick(self, time, address, cpu=0, vcpu=0):
        self._sample(_FAST_MMIO, time, cpu, vcpu, address)

    def msr_write(self, time, msr):
        self._sample(_MSR, time, 0, 0, 1, msr)

    def to_vmm(self, time, error=0):
        self._sample(_USERSPACE_EXIT, time, 0, 0, error)

    def to_kvm(self, time):
        self._sample(_FPU, time, 0, 0, 1)

    def wakeup(self, time, cpu=0, vcpu=0):
        """The VMM's main thread wakes the vCPU's."""
        self._sample(_WAKEUP, time, cpu, -1, VMM + 1 + vcpu)

    def switch_in(self, time, cpu=0, vcpu=0):
        self._sideband(14, 0, b"", time, cpu, vcpu)

    def switch_out(self, time, cpu=0, vcpu=0, preempted=False):
        self._sideband(14, 1 << 13 | preempted << 14, b"", time, cpu, vcpu)

    def lost(self, time, cpu=0, vcpu=0):
        self._sideband(2, 0, struct.pack("<QQ", _ENTRY, 2), time, cpu, vcpu)

    def lost_in_all(self, count):
        """The total that perf ends with."""
        self.records.append(_record(13, 0, struct.pack("<Q24xQ", count, _ENTRY)))

    def full_ring(self, time, until, cpu):
        self._extension(11, time, struct.pack("<iQ", cpu, self._ns(until)))

    def describe(self, name):
        self._extension(1, 0, struct.pack("<i", VMM) + _string(name) + _string("")
                        + _list([_structure(struct.pack("<ii", 0, VMM + 1))]))

    def heartbeat(self, time):
        self._extension(10, time, _list([]))

    def task(self, time, comm, tid, turn):
        self._extension(7, time, struct.pack("<4i", VMM, VMM + 1, tid, tid) + _string(comm)
                        + bytes(8) + _string("") + bytes(10) + struct.pack("<Q", turn))

    def taken(self, time, by, name="", pid=0, cpu=0, vcpu=0):
        self._extension(19, time, struct.pack("<iiBi", VMM + 1 + vcpu, cpu, _TAKERS.index(by), pid)
                        + _string(name))

    def held(self, time):
        self._extension(20, time, struct.pack("<i", VMM + 1))

    def counters(self, time, *quotas):
        """Each quota is a cgroup, how long and how often it was throttled, and any vCPUs."""
        self._extension(21, time, struct.pack("<i24x", VMM) + _list([
            _structure(_string(cgroup) + struct.pack("<4Q", 10**7, 10**8, throttled * 1000, periods)
                       + _list([struct.pack("<i", VMM + 1 + vcpu) for vcpu in vcpus]))
            for cgroup, throttled, periods, *vcpus in quotas]))

    def clocks(self, time, *vcpus, throttled=None, major_faults=0):
        """Each vCPU is how long it has run, run in the guest, and waited."""
        quotas = [] if throttled is None else [_structure(
            _string("/web") + struct.pack("<4Q", 10**7, 10**8, throttled * 1000, 1) + _list([]))]
        clocks = [_structure(struct.pack("<ii3Q", vcpu, VMM + 1 + vcpu, *(1000 * t for t in times)))
                  for vcpu, times in enumerate(vcpus)]
        self._extension(21, time,
                        struct.pack("<i8xQ8x", VMM, major_faults) + _list(quotas) + _list(clocks))

    def resources(self, time, ports=(), memory=()):
        self._extension(22, time, struct.pack("<i", VMM) + b"".join(
            _list([_structure(struct.pack("<QQ", first, last) + _string(name))
                   for first, last, name in tree]) for tree in (ports, memory)))

    def end_round(self):
        self.records.append(_record(68, 0, b""))

    def write(self, path, more=()):
        """`more` yields further records, so that they need not all be in memory."""
        count = len(self.tracepoints)
        attrs_at = 104 + 8 * count
        data_at = attrs_at + 144 * count
        flags = _SAMPLE_ID_ALL | _CONTEXT_SWITCH * self.scheduling
        with open(path, "wb") as file:
            file.seek(104)
            file.write(struct.pack(f"<{count}Q", *range(1, count + 1)))
            for i in range(count):
                file.write(struct.pack("<IIQQQQQ80xQQ", 2, 128, i + 1, 1, _SAMPLE_TYPE, 0, flags,
                                       104 + 8 * i, 8))
            file.writelines(self.records)
            file.writelines(more)
            end = file.tell()
            tracing = tracing_data(self.tracepoints)
            cpu_id = struct.pack("<I64s", 64, b"GenuineIntel,6,85,4")
            features = {1: tracing, 7: struct.pack("<II", _CPUS, _CPUS), 9: cpu_id}
            if self.hostname:
                name = self.hostname.encode(errors="surrogateescape")
                features[3] = struct.pack("<I64s", 64, name)
            sections = [features[number] for number in sorted(features)]
            offset = end + 16 * len(sections)
            for section in sections:
                file.write(struct.pack("<QQ", offset, len(section)))
                offset += len(section)
            file.writelines(sections)
            file.seek(0)
            file.write(struct.pack("<8s6Q16xQ24x", b"PERFILE2", 104, 144, attrs_at, 144 * count,
                                   data_at, end - data_at, sum(1 << number for number in features)))
        return path

    @staticmethod
    def _ns(time):
        return 10**9 + round(time * 1000)

    def _sample(self, event, time, cpu, vcpu, *fields):
        self.records.append(_record(9, 1, struct.pack(
            f"<QQiiQQQIQ{len(fields)}Q4x", event, KERNEL, VMM, VMM + 1 + vcpu, self._ns(time), cpu,
            1, 12 + 8 * len(fields), event, *fields)))

    def _extension(self, kind, time, fields):
        body = struct.pack("<8sHH4xQ", b"KVMPROF!", 1, kind, self._ns(time)) + _structure(fields)
        self.records.append(_record(65, 0, body + bytes(-len(body) % 8)))

    def _sideband(self, kind, misc, body, time, cpu, vcpu):
        trailer = struct.pack("<iiQQQ", VMM, VMM + 1 + vcpu, self._ns(time), cpu, _ENTRY)
        self.records.append(_record(kind, misc, body + trailer))


def _table(text, first_heading):
    found = re.search(rf"(?m)^# +({first_heading} .*)\n((?:  .*\n)*)", text)
    headings = found[1].split()
    return [dict(zip(headings, map(_value, re.split(r"  +", line.strip())), strict=True))
            for line in found[2].splitlines()]


def _value(cell):
    number = re.fullmatch(r"([\d.]+)(us|ms|s|%)", cell)
    return float(number[1]) if number else cell


def vcpu_rows(text):
    """The cells by heading. Times and shares are numbers."""
    return {(row["VM"], int(row["vCPU"])): row for row in _table(text, "VM")}


def exit_rows(text):
    return _table(text, "Count")


def steal_rows(text):
    return _table(text, "Stolen")


def stolen_times(text):
    """Milliseconds, by the kind of taker and its name."""
    return {(row["By"], row["Name"]): row["Stolen"] for row in steal_rows(text)}


def exit_counts(text, *headings):
    return {tuple(row[key] for key in headings): int(row["Count"]) for row in exit_rows(text)}


def assert_same_as_perf(kvmprof, perf, path, *options):
    """Both spellings. Returns perf's table."""
    expected = perf("kvm", "-i", path, "stat", "report", "-f", *options).stderr
    table = kvmprof("kvm", "-i", path, "stat", "report", *options).stdout
    # With --vcpu, perf 6.1 gives every minimum as zero.
    blurred = r"(?<=%) +[\d.]+us" if "--vcpu" in options else "^$"
    perf.assert_same(re.sub(blurred, "", table), re.sub(blurred, "", expected))
    rows = exit_rows(kvmprof("exits", "report", "-i", path, *options).stdout)
    assert [([*row.values()][-1], row["Count"], row["Min"], row["Max"], row["Mean"])
            for row in rows] == [
        (name, count, *map(float, times)) for name, count, *times in re.findall(
            r"(?m)^ *(\S.*?) +(\d+) +\S+% +\S+% +(\S+)us +(\S+)us +(\S+)us", table)]
    return expected
