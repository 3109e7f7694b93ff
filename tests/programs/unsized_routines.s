# Routines without sizes. Each is followed by code that is not its own and loses its name to strip.
.macro exported name
.globl \name
.type \name, @function
\name:
.endm

.macro local_function name, cfi
.type \name, @function
\name:
.if \cfi
.cfi_startproc
.endif
  inc %rax
  ret
.if \cfi
.cfi_endproc
.endif
.size \name, . - \name
.endm

.text
exported before_unwind_entry
  ret
local_function first_local, 1

exported with_unwind_entry
.cfi_startproc
  jmp *%rax
  nop
exported inside_unwind_entry
  jmp *%rax
  ret
.cfi_endproc
local_function second_local, 0

.globl sized_alias
.type sized_alias, @function
sized_alias:
exported unsized_alias
.cfi_startproc
  ret
.size sized_alias, 1
local_function third_local, 0
.cfi_endproc

exported with_branches
  test %rdi, %rdi
  jz 1f
  ret
1:jmp 3f
2:dec %rdi
3:test %rdi, %rdi
  jnz 2b
  ret
local_function fourth_local, 0

exported with_tail_call
  jmp last_local
local_function fifth_local, 0

exported before_hidden_label
  nop
.globl second_way_in
.hidden second_way_in
second_way_in:
  ret
.globl hidden_routine
.hidden hidden_routine
hidden_routine:
  ret
local_function last_local, 0

.section .note.GNU-stack, "", @progbits
