// Spends the given CPU time in each of six functions.
//
//   split_work MILLISECONDS...
#include <stdlib.h>
#include <time.h>

static volatile unsigned long sink;

#define WORKER(name)                            \
  __attribute__((noipa)) void name(void) {      \
    for (int i = 0; i < 200000; i++) sink += i; \
  }

WORKER(parse)
WORKER(lookup)
WORKER(compress)
WORKER(checksum)
WORKER(encrypt)
WORKER(render)

static long cpu_milliseconds(void) {
  struct timespec used;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

int main(int argc, char** argv) {
  void (*const workers[])(void) = {parse, lookup, compress, checksum, encrypt, render};
  for (int i = 0; i < argc - 1 && i < 6; i++) {
    const long end = cpu_milliseconds() + atol(argv[i + 1]);
    while (atol(argv[i + 1]) > 0 && cpu_milliseconds() < end) workers[i]();
  }
  return 0;
}
