// Does things that can be counted. Built without PIE, its addresses are those of its symbols.
#define _GNU_SOURCE
#include <stdlib.h>
#include <unistd.h>

volatile long watched[4];

__attribute__((noipa)) void writer(void) { watched[0] = 1; }

__attribute__((noipa)) long reader(void) { return watched[0]; }

// The calling convention puts the arguments into DI and SI.
__attribute__((noipa)) long called(long number, long mark) { return number + mark; }

// With an argument it first waits for the end of its input.
int main(int argc, char** argv) {
  if (argc > 1)
    while (read(0, argv[1], 1) > 0) continue;
  for (int i = 0; i < 5; i++) writer();
  for (int i = 0; i < 3; i++) reader();
  for (long i = 0; i < 4; i++) called(i, 0xabcd);
  for (int fd = 700; fd < 710; fd++) close(fd);
  return 0;
}
