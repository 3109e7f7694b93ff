"""Judges a kernel stack by the kernel's own instructions, with no unwind table."""

import bisect
import re

_NEAR_JUMP = re.compile(rb"(?=(?:\xe9|\x0f[\x80-\x8f])(....))", re.DOTALL)
_SHORT_JUMP = re.compile(rb"(?=[\xeb\x70-\x7f](.))", re.DOTALL)
# Through a register, perhaps with the padding that is left of a retpoline, or through memory.
_INDIRECT_CALL = re.compile(rb"\xff(?:[\xd0-\xd7]|\x15....)\Z", re.DOTALL)
_INDIRECT_JUMP = re.compile(rb"\xff[\xe0-\xe7]\xcc")
_THUNK = re.compile(r"__x86_indirect_.*thunk|__SCT__")


class MachineCode:
    def __init__(self, symbols, text):
        """`text` is what lies in the running kernel's memory from `_text` on."""
        self._symbols = symbols
        self._text = text
        self._base = symbols.addresses["_text"]
        self._starts = symbols.starts

    def contains(self, address):
        return 0 <= address - self._base < len(self._text)

    def could_return_to(self, inner, outer):
        """Whether the call just before `outer` leads to the function around `inner`.

        It may go there by jumps, as tail calls do. An indirect call may go anywhere.
        """
        before = self._bytes(outer - 6, outer)
        if before[1] != 0xe8:
            return bool(_INDIRECT_CALL.search(before))
        reached = {self._function(outer + int.from_bytes(before[2:], "little", signed=True))}
        wanted = self._function(inner)
        for _ in range(6):
            if wanted in reached or any(map(self._jumps_anywhere, reached)):
                return True
            reached |= {target for start in reached for target in self._jump_targets(start)}
        return False

    def _bytes(self, start, end):
        return self._text[start - self._base:end - self._base]

    def _function(self, address):
        return self._starts[bisect.bisect_right(self._starts, address) - 1]

    def _body(self, start):
        return self._bytes(start, self._starts[bisect.bisect_right(self._starts, start)])

    def _jumps_anywhere(self, start):
        return (any(map(_THUNK.match, self._symbols.names_at(start)))
                or _INDIRECT_JUMP.search(self._body(start)))

    def _jump_targets(self, start):
        def targets(pattern):
            return {start + jump.end(1) + int.from_bytes(jump[1], "little", signed=True)
                    for jump in pattern.finditer(self._body(start))}

        # Many bytes look like a short jump, but few of those hit the start of a function.
        return ({self._function(target) for target in targets(_NEAR_JUMP) if self.contains(target)}
                | {target for target in targets(_SHORT_JUMP) if self._function(target) == target})
