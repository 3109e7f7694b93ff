"""Generates a program that spins in one function for each kind of hostile CFI."""

import struct
import subprocess
from typing import NamedTuple

RBX, RSP, RIP = 3, 7, 16
REMEMBER_STATE, RESTORE_STATE = b"\x0a", b"\x0b"
DEREF, DUP, DROP, DIV, MOD, PLUS, NOP = (bytes([code]) for code in b"\x06\x12\x13\x1b\x1d\x22\x96")
HUGE = 2**64 - 1


def uleb(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7f | 0x80]) + uleb(value >> 7)


def constant(value):
    return b"\x0f" + struct.pack("<q", value)


def register(number):
    return bytes([0x70 + number, 0])


def skip(distance):
    return b"\x2f" + struct.pack("<h", distance)


def branch(distance):
    return b"\x28" + struct.pack("<h", distance)


def cfa(number, offset):
    return b"\x0c" + uleb(number) + uleb(offset)


def cfa_is(expression):
    return b"\x0f" + uleb(len(expression)) + expression


def value_is(number, expression):
    return b"\x16" + uleb(number) + uleb(len(expression)) + expression


RETURNS_TO_ITSELF = value_is(RIP, register(RIP))

# No caller can be had from these.
BROKEN = {
    "loops": cfa_is(skip(-3)),
    "loops_on_a_condition": cfa_is(constant(1) + DUP + branch(-4)),
    "loops_for_the_return_address": value_is(RIP, skip(-3)),
    "jumps_backwards": cfa_is(skip(-32768)),
    "jumps_forwards": cfa_is(skip(32767)),
    "divides_by_zero": cfa_is(constant(1) + constant(0) + DIV),
    "takes_modulo_zero": cfa_is(constant(1) + constant(0) + MOD),
    "overflows_a_division": cfa_is(constant(-2**63) + constant(-1) + DIV),
    "overflows_a_modulo": cfa_is(constant(-2**63) + constant(-1) + MOD),
    "hides_a_division": cfa_is(constant(-2**63) + constant(-1) + skip(1) + b"\x08" + DIV),
    "overflows_the_stack": cfa_is(constant(0) + DUP * 3000),
    "pushes_for_ever": cfa_is(constant(0) + DUP + skip(-4)),
    "underflows_the_stack": cfa_is(DROP * 100 + PLUS),
    "picks_below_the_stack": cfa_is(constant(0) + b"\x15\xff"),
    "has_an_empty_expression": cfa_is(b""),
    "reads_outside": cfa_is(constant(-8) + DEREF),
    "reads_a_huge_word": cfa_is(register(RSP) + b"\x94\xff"),
    "asks_for_its_own_cfa": cfa_is(b"\x9c"),
    "has_a_huge_frame": cfa(RSP, 2**62),
    "copies_a_huge_register": b"\x09" + uleb(RIP) + uleb(2**40),
    "never_advances": cfa(RSP, 0) + RETURNS_TO_ITSELF,
    "moves_down": cfa(RSP, 2**64 - 16) + RETURNS_TO_ITSELF,
    "creeps_up": cfa(RSP, 1) + RETURNS_TO_ITSELF,
    "creeps_up_slowly": cfa_is(register(RSP) + NOP * 20000 + b"\x23\x01") + RETURNS_TO_ITSELF,
    "remembers_at_each_step": (
        (REMEMBER_STATE + RESTORE_STATE) * 2000 + cfa(RSP, 1) + RETURNS_TO_ITSELF),
}

# These leave the true caller within reach, so an unwinder may find it or give up. A description
# that is refused outright counts as none, and then the code is read.
ODD = {
    "restores_too_often": RESTORE_STATE * 100,
    "saves_a_register_that_takes_160_mb": b"\x05" + uleb(10**7) + uleb(1),
    "uses_a_huge_register": cfa(2**31, 8),
    "has_an_endless_number": b"\x0e" + b"\xff" * 100,
    "has_a_huge_expression": b"\x0f" + uleb(HUGE),
    "remembers_too_often": REMEMBER_STATE * 20000,
    "remembers_many_registers": b"\x07" + uleb(2**20) + REMEMBER_STATE * 200,
    "loops_for_another_register": value_is(RBX, skip(-3)),
    "saves_a_huge_register": b"\x05" + uleb(2**31) + uleb(1),
    "has_an_unknown_instruction": b"\x3f",
}

FUNCTIONS = {"sound": b"", **BROKEN, **ODD}


class Section(NamedTuple):
    offset: int
    size: int


def section(program, name):
    headers = subprocess.run(["readelf", "-SW", program], capture_output=True, text=True).stdout
    words = headers.split()
    offset, size = words[words.index(name) + 3:][:2]
    return Section(int(offset, 16), int(size, 16))


def _placeholder(index, size):
    """Harmless instructions that can be found again: the linker would reject the real ones."""
    return (b"\x2e" + uleb(0x1234500 + index)).ljust(size, b"\0") + b"\x2e\0"


def _assembly(rounds):
    lines = [".globl main", ".type main, @function", "main:", ".cfi_startproc", "push %rax",
             ".cfi_def_cfa_offset 16", *(f"call {name}" for name in FUNCTIONS), "pop %rax",
             ".cfi_def_cfa_offset 8", "xor %eax, %eax", "ret", ".cfi_endproc", ".size main, .-main"]
    for index, (name, cfi) in enumerate(FUNCTIONS.items()):
        lines += [
            f".type {name}, @function", f"{name}:", ".cfi_startproc",
            ".cfi_escape " + ",".join(map(str, _placeholder(index, len(cfi)))),
            f"mov ${rounds}, %ecx", "1: imul %eax, %eax", "dec %ecx", "jnz 1b", "ret",
            ".cfi_endproc", f".size {name}, .-{name}"]
    return "\n".join([*lines, '.section .note.GNU-stack, "", @progbits', ""])


def build(program, rounds=4_000_000):
    subprocess.run(["cc", "-x", "assembler", "-o", program, "-"], input=_assembly(rounds),
                   text=True, check=True)
    image = program.read_bytes()
    for index, cfi in enumerate(FUNCTIONS.values()):
        placeholder = _placeholder(index, len(cfi))
        assert image.count(placeholder) == 1
        image = image.replace(placeholder, cfi.ljust(len(placeholder), b"\0"))
    program.write_bytes(image)
