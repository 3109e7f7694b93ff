// The least of a kernel, for traces that are made up. Each function runs straight through.
// With -DGUEST it is a guest's, with other names and other code at the same addresses.
#define FUNCTION(name, ...) .globl name; .type name, @function; name: __VA_ARGS__; .size name, . - name

  .text
  .globl _text, _stext, _etext
_text:
_stext:
FUNCTION(startup_64, nop; hlt)
#ifdef GUEST
FUNCTION(guest_idle, xor %eax, %eax; call guest_poll; inc %eax; hlt)
FUNCTION(guest_poll, pause; ret)
#else
FUNCTION(system_call, swapgs; call run_vcpu; swapgs; sysretq)
FUNCTION(run_vcpu, push %rbx; vmresume)
FUNCTION(handle_exit, pop %rbx; ret)
FUNCTION(timer_interrupt, nop; iretq)
#endif
  .balign 4096
_etext:
  .section .note.GNU-stack, "", @progbits
