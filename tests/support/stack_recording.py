"""Makes up recordings of the host and its guests, with stacks of given names."""

import struct

KERNEL, USER, GUEST_KERNEL, GUEST_USER = 1, 2, 4, 5
_CONTEXTS = {KERNEL: -128, USER: -512, GUEST_KERNEL: -2176, GUEST_USER: -2560}
_MMAP, _COMM, _SAMPLE, _EXTENSION = 1, 3, 9, 65
_VM, _TASK = 1, 7
_SAMPLE_TYPE = 0x10127  # IDENTIFIER, IP, TID, TIME, CALLCHAIN, PERIOD
_SOFTWARE_EVENTS = {"cpu-clock": 0, "task-clock": 1, "page-faults": 2}
_TEXT, _FUNCTION_SIZE, _USER_CODE = 0xffffffff81000000, 64, 0x400000


def _record(kind, misc, body):
    body += bytes(-len(body) % 8)
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def _encoded(text):
    return text.encode(errors="surrogateescape")


def _string(text):
    return struct.pack("<II", 0, len(_encoded(text))) + _encoded(text)


def _extension(kind, fields, time):
    envelope = struct.pack("<8sHH4xQI", b"KVMPROF!", 1, kind, time, len(fields))
    return _record(_EXTENSION, 0, envelope + fields)


class StackRecording:
    """All kernels have the same functions, which lie in the order of their first use."""

    def __init__(self, events=("cpu-clock",)):
        self._events = list(events)
        self._addresses = {}
        self._pids = {}
        self._records = []

    def add(self, stack, count=1, seconds=0.0, period=1000, vm=None, comm="app", event="cpu-clock"):
        """`stack` has a kernel's functions, outermost first. An empty one is unnamed user code."""
        kernel, user = (GUEST_KERNEL, GUEST_USER) if vm else (KERNEL, USER)
        mode = kernel if stack else user
        addresses = [self._address_of(name) for name in reversed(stack)] or [_USER_CODE]
        pid = self._pid_of(vm, comm)
        time = 10**9 + round(seconds * 1e9)
        records = [_record(_SAMPLE, mode, struct.pack(
            f"<QQiiQQQq{len(addresses)}Q", 1 + self._events.index(event), addresses[0], pid, pid,
            time, period, 1 + len(addresses), _CONTEXTS[mode], *addresses))]
        if vm:
            task = struct.pack("<iiii", pid, pid, 70, 70) + _string(comm) + bytes(8)
            records.insert(0, _extension(_TASK, task, time))
        self._records += count * records
        return self

    def write(self, path):
        """Returns the options that give export its symbols."""
        names = ["_text", *self._addresses, "_etext"]
        kernel = struct.pack("<iiQQQ", -1, 0, _TEXT, _FUNCTION_SIZE * (len(names) - 1), _TEXT)
        records = [_record(_MMAP, KERNEL, kernel + b"[kernel.kallsyms]_text\0"), *self._records]
        count = len(self._events)
        attrs_at = 104 + 8 * count
        with open(path, "wb") as file:
            file.write(struct.pack("<8s6Q48x", b"PERFILE2", 104, 144, attrs_at, 144 * count,
                                   attrs_at + 144 * count, sum(map(len, records))))
            file.write(struct.pack(f"<{count}Q", *range(1, count + 1)))
            for i, event in enumerate(self._events):
                file.write(struct.pack("<IIQQQ96xQQ", 1, 128, _SOFTWARE_EVENTS[event], 1,
                                       _SAMPLE_TYPE, 104 + 8 * i, 8))
            file.writelines(records)
        symbols = path.with_suffix(".kallsyms")
        symbols.write_bytes(b"".join(b"%x T %s\n" % (_TEXT + _FUNCTION_SIZE * i, _encoded(name))
                                     for i, name in enumerate(names)))
        return ["--kallsyms", symbols, "--guestkallsyms", symbols]

    def declare(self, *names):
        """Gives functions their places ahead of their use."""
        for name in names:
            self._address_of(name)
        return self

    def _address_of(self, name):
        place = _TEXT + _FUNCTION_SIZE * (len(self._addresses) + 1)
        return self._addresses.setdefault(name, place + 8)

    def _pid_of(self, vm, comm):
        key = (vm, None if vm else comm)
        if key not in self._pids:
            pid = self._pids[key] = 100 + len(self._pids)
            if vm:
                fields = struct.pack("<i", pid) + _string(vm) + _string("") + bytes(4)
                self._records.append(_extension(_VM, fields, 0))
            else:
                self._records.append(
                    _record(_COMM, 0, struct.pack("<ii", pid, pid) + _encoded(comm) + b"\0"))
        return self._pids[key]
