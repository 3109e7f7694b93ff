// main > outer > middle > the case that argv[1] names, which runs for about 60 ms.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <x86gprintrin.h>

static volatile unsigned long sink;

#define FUNCTION __attribute__((noipa)) void

FUNCTION spin(void) {
  for (int i = 0; i < 30000000; i++) sink += i;
}

extern const char __executable_start[], etext[];

// Stays long at the program's own instructions, and for a moment at the dynamic linker's many.
FUNCTION on_step(int signal, siginfo_t* info, void* context) {
  const char* const next = info->si_addr;
  const int rounds = next >= __executable_start && next < etext ? 3000000 : 10000;
  for (int i = 0; i < rounds; i++) sink += i;
}

// Samples seldom hit a stub, so this steps through a first call, with its lazy binding. A static
// program has a stub for strlen too, since that is an indirect function.
FUNCTION plt(void) {
  const unsigned trap_flag = 0x100;
  // gcc does not describe its pushf, which does no harm once there is a frame pointer.
  sink += __builtin_frame_address(0) != NULL;
  const char* volatile empty = "";
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
  __writeeflags(__readeflags() | trap_flag);
  sink += strlen(empty);
  __writeeflags(__readeflags() & ~trap_flag);
}

FUNCTION vdso(void) {
  struct timespec now;
  for (int i = 0; i < 1000000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

FUNCTION system_call(void) {
  for (int i = 0; i < 200000; i++) getppid();
}

FUNCTION handler(int signal) {
  spin();
  _exit(signal != SIGILL);
}

// The signal comes at its first byte, so one less would be in another function.
__attribute__((naked)) FUNCTION faults(void) { __asm__("ud2"); }

FUNCTION signal_frame(void) {
  signal(SIGILL, handler);
  faults();
}

FUNCTION alternate_stack(void) {
  static char memory[1 << 16];
  sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = sizeof memory}, NULL);
  sigaction(SIGILL, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
  faults();
}

// With both an aligned and a variable part, gcc finds the frame through an expression.
FUNCTION realigned(void) {
  volatile char aligned[64] __attribute__((aligned(64)));
  volatile char variable[sink + 1];
  aligned[0] = variable[0] = 0;
  spin();
}

FUNCTION jit(void) {
  // push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret
  static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
  void* page =
      mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ((void (*)(void (*)(void)))memcpy(page, code, sizeof code))(spin);
}

FUNCTION large_frame(void) {
  volatile char memory[16 << 10];
  for (size_t i = 0; i < sizeof memory; i++) memory[i] = 0;
  spin();
}

__attribute__((noipa)) void* in_thread(void* unused) {
  spin();
  return unused;
}

FUNCTION thread(void) {
  pthread_t id;
  pthread_create(&id, NULL, in_thread, NULL);
  pthread_join(id, NULL);
}

FUNCTION middle(const char* name) {
#define CASE(function) \
  if (strcmp(name, #function) == 0) function()
  CASE(spin);
  CASE(plt);
  CASE(vdso);
  CASE(system_call);
  CASE(signal_frame);
  CASE(alternate_stack);
  CASE(realigned);
  CASE(jit);
  CASE(large_frame);
  CASE(thread);
  exit(0);
}

// The call is its last instruction, so the return address is in the next function.
__attribute__((noreturn)) FUNCTION outer(const char* name) {
  middle(name);
  __builtin_unreachable();
}

int main(int argc, char** argv) {
  if (argc == 2) outer(argv[1]);
  return 2;
}
