"""Recordings that no recorder writes, in the form of a saved pipe."""

import struct
import subprocess

from .exits import KERNEL, tracing_data

PID, CODE = 100, 0x400000
USER, GUEST_KERNEL, GUEST_USER = 2, 4, 5
ROUND = struct.pack("<IHH", 68, 0, 8)
_SAMPLE_TYPE = 0x105a7  # IDENTIFIER, IP, TID, TIME, CPU, PERIOD, CALLCHAIN, RAW
_USER_CONTEXT = 2**64 - 512


def record(kind, body, misc=0):
    body += bytes(-len(body) % 8)
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def event(ids=(1,), kind=1, config=0):
    attr = struct.pack("<IIQQQQQ80x", kind, 128, config, 1, _SAMPLE_TYPE, 0, 1 << 18)
    return record(64, attr + struct.pack(f"<{len(ids)}Q", *ids))


def start(*events):
    return b"PERFILE2" + struct.pack("<Q", 16) + b"".join(events or [event()])


def tracepoint(printing, fields=("a", "b"), system="test", name="probe"):
    """A start with one tracepoint, whose fields have 8 bytes each."""
    blob = tracing_data([(system, name, fields, printing)])
    blob += bytes(-len(blob) % 8)
    return start(event(kind=2, config=1)) + record(66, struct.pack("<I", len(blob))) + blob


def feature(number, section):
    return record(80, struct.pack("<Q", number) + section)


def header_string(text):
    return struct.pack("<I", len(text) + 1) + text + b"\0"


def sample(time=1, ip=CODE, stack=(), pid=PID, cpu=0, mode=USER, event=1, fields=(), period=1):
    chain = (_USER_CONTEXT, *stack) if stack else ()
    return record(9, struct.pack(
        f"<QQiiQQQQ{len(chain)}QIQ{len(fields)}Q4x", event, ip, pid, pid, time, cpu, period,
        len(chain), *chain, 12 + 8 * len(fields), 1, *fields), mode)


def _sideband(kind, body, pid, time, misc=USER):
    body += bytes(-len(body) % 8)
    return record(kind, body + struct.pack("<iiQQQ", pid, pid, time, 0, 1), misc)


def comm(name, pid=PID, time=1):
    return _sideband(3, struct.pack("<ii", pid, pid) + name + b"\0", pid, time)


def mapping(path, address=CODE, size=0x1000, pid=PID, time=1, mode=USER, offset=0):
    return _sideband(1, struct.pack("<iiQQQ", pid, pid, address, size, offset) + path + b"\0", pid,
                     time, mode)


def file_mapping(path, address=CODE, size=0x1000, offset=0, inode=(0, 0, 0, 0), build_id=b"",
                 pid=PID, mode=USER):
    """`inode` is a major, a minor, a number and a generation. A build id takes its place."""
    identity = (struct.pack("<B3x20s", len(build_id), build_id) if build_id
                else struct.pack("<IIQQ", *inode))
    body = struct.pack("<iiQQQ24sII", pid, pid, address, size, offset, identity, 5, 2)
    return _sideband(10, body + bytes(path) + b"\0", pid, 1, mode | bool(build_id) << 14)


def mapping_of_build(path, digits, size):
    """The whole file at CODE, with its build id."""
    return file_mapping(path, size=size, build_id=bytes.fromhex(digits))


def fork(pid, parent, time=1):
    return _sideband(7, struct.pack("<iiiiQ", pid, parent, pid, parent, time), pid, time)


def exit_of(pid, time=1):
    return _sideband(4, struct.pack("<iiiiQ", pid, 1, pid, 1, time), pid, time)


def running_and_waiting():
    """A thread "server" runs for one second, and is off the CPU for three."""
    name = record(78, struct.pack("<QQ", 2, 2) + b"offcpu-time\0")
    return (start(event(), event(ids=(2,), config=10)) + name + comm(b"server")
            + sample(period=500_000_000) * 2 + sample(event=2, period=3_000_000_000))


def zstd(data, *options):
    return subprocess.run(["zstd", "-qc", *options], input=data, capture_output=True,
                          check=True).stdout


def compressed(frames):
    return b"".join(struct.pack("<IHH", 81, 0, 8 + len(part)) + part
                    for part in _parts(frames, 60000))


def string(text, packed=False):
    stored = zstd(text) if packed else text
    return struct.pack("<II", len(text) if packed else 0, len(stored)) + stored


def extension(kind, fields, time=1):
    parts = _parts(struct.pack("<I", len(fields)) + fields, 60000)
    return b"".join(
        record(65, struct.pack("<8sHHB3xQ", b"KVMPROF!", 1, kind,
                               (number + 1 < len(parts)) | (number > 0) << 1, time) + part)
        for number, part in enumerate(parts))


def vm(name, pid, time=1):
    return extension(1, struct.pack("<i", pid) + string(name) + string(name)
                     + struct.pack("<IIii", 1, 8, 0, pid), time)


def guest_kernel(pid, kallsyms, module=b"", address=KERNEL, size=1 << 24):
    """`kallsyms` comes from string()."""
    return extension(4, struct.pack("<i", pid) + string(module)
                     + struct.pack("<QQB", address, address + size, 0) + kallsyms)


def _parts(data, size):
    return [data[at:at + size] for at in range(0, len(data), size)]
