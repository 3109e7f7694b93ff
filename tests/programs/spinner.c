// Spends a known CPU time in main > work > outer > LEAF, and the same in each busy thread.
// It prints "ready" once its threads exist, and starts when its standard input ends.
//
//   spinner MILLISECONDS [BUSY_THREADS [IDLE_THREADS]]
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#ifndef LEAF
#define LEAF leaf
#endif
#ifndef LOOPS
#define LOOPS 1000000
#endif

enum { kMaxBusyThreads = 16, kStackSize = 1 << 16 };

static volatile unsigned long sink;
static long milliseconds;

__attribute__((noipa)) void LEAF(void) {
  // A local in memory makes even this leaf set up a frame, so that its caller is not hidden.
  volatile int step = 1;
  for (int i = 0; i < LOOPS; i++) sink += step;
}

__attribute__((noipa)) void outer(void) {
  LEAF();
  sink++;
}

static long cpu_milliseconds(void) {
  struct timespec used;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

__attribute__((noipa)) void* work(void* unused) {
  char ignored;
  while (read(STDIN_FILENO, &ignored, 1) > 0) continue;
  const long end = cpu_milliseconds() + milliseconds;
  while (cpu_milliseconds() < end) outer();
  return unused;
}

static void* idle(void* unused) {
  pause();
  return unused;
}

static pthread_t start(void* (*function)(void*)) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackSize);
  pthread_t thread;
  if (pthread_create(&thread, &attributes, function, NULL) != 0) abort();
  return thread;
}

int main(int argc, char** argv) {
  const int busy_count = argc > 2 ? atoi(argv[2]) : 0;
  const int idle_count = argc > 3 ? atoi(argv[3]) : 0;
  if (argc < 2 || busy_count > kMaxBusyThreads) return 2;
  milliseconds = atol(argv[1]);

  pthread_t busy[kMaxBusyThreads];
  for (int i = 0; i < busy_count; i++) busy[i] = start(work);
  for (int i = 0; i < idle_count; i++) start(idle);
  puts("ready");
  fflush(stdout);
  work(NULL);
  for (int i = 0; i < busy_count; i++) pthread_join(busy[i], NULL);
  return 0;
}
