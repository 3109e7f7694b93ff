// Does the same work each time, in deep stacks that vary. Prints the seconds that the work took,
// the CPU seconds that its parent used meanwhile, and those of this whole process.
//
//   fixed_work ROUNDS
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { kDepth = 21 };

static unsigned long state = 1;

static unsigned long next(void) {
  state = state * 6364136223846793005UL + 1442695040888963407UL;
  return state >> 33;
}

unsigned long descend(int depth);

__attribute__((noipa)) unsigned long chain(int depth) { return descend(depth - 1) + next(); }

__attribute__((noipa)) unsigned long branch(int depth) {
  return descend(depth - 1) ^ descend(depth - 1);
}

__attribute__((noipa)) unsigned long descend(int depth) {
  if (depth > 0) return (depth % 3 == 0 ? branch : chain)(depth) + 1;
  unsigned long sum = 0;
  for (int i = 0; i < 1000; i++) sum += next();
  return sum;
}

static double seconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int argc, char** argv) {
  clockid_t parent;
  if (argc != 2 || clock_getcpuclockid(getppid(), &parent) != 0) return 2;
  const double parent_start = seconds(parent);
  const double start = seconds(CLOCK_MONOTONIC);
  for (long left = atol(argv[1]); left > 0; left--) descend(kDepth);
  printf("%f %f %f\n", seconds(CLOCK_MONOTONIC) - start, seconds(parent) - parent_start,
         seconds(CLOCK_PROCESS_CPUTIME_ID));
  return 0;
}
