// Starts one short-lived process after another. Each goes through names that no other has, and runs
// in anonymous memory, at an address of its own and with garbage return addresses on its stack.
// It prints "ready", starts when its standard input ends, and prints a line for every tenth.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef NAMES
#define NAMES 3000
#endif

extern const char __start_template[], __stop_template[];

__attribute__((section("template"), used)) static void count_down(volatile long rounds,
                                                                  unsigned long garbage) {
  volatile unsigned long* const frame = __builtin_frame_address(0);
  const unsigned long return_address = frame[1];
  for (; rounds > 0; rounds--) frame[1] = garbage + rounds;
  frame[1] = return_address;
}

static void live_briefly(unsigned long number) {
  for (int i = 0; i < NAMES; i++) {
    char name[16];
    snprintf(name, sizeof name, "%lu.%d", number, i);
    prctl(PR_SET_NAME, name);
  }
  void* const code = mmap((void*)((1UL << 40) + (number << 12)), 4096,
                          PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (code == MAP_FAILED) _exit(1);
  memcpy(code, __start_template, __stop_template - __start_template);
  ((void (*)(long, unsigned long))code)(50000, number << 20);
  _exit(0);
}

int main(void) {
  setlinebuf(stdout);
  puts("ready");
  while (getchar() != EOF) continue;
  for (unsigned long number = 1;; number++) {
    if (fork() == 0) live_briefly(number);
    wait(NULL);
    if (number % 10 == 0) printf("%lu\n", number);
  }
}
