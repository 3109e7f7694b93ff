// Threads that are awkward to record. It prints "ready" once it is in that state. When its standard
// input ends, one thread spends 200 ms of CPU time in `leaf`.
//
//   late_threads headless    the main thread has ended
//   late_threads racing      that thread starts while the recorder, whose pid comes on standard
//                            input, is attaching, and its parent is the last to be reached
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { kIdleThreads = 200 };

static volatile unsigned long sink;

__attribute__((noipa)) void leaf(void) {
  for (int i = 0; i < 1000000; i++) sink++;
}

static void start(void* (*function)(void*)) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, function, NULL) != 0) abort();
}

static void* work(void* unused) {
  while (getchar() != EOF) continue;
  for (const clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;) leaf();
  exit(0);
  return unused;
}

static void* idle(void* unused) {
  pause();
  return unused;
}

static void* race(void* unused) {
  int recorder;
  if (scanf("%d", &recorder) != 1) abort();
  char descriptor[64];
  snprintf(descriptor, sizeof descriptor, "/proc/%d/fd/%ld", recorder,
           20 + 2 * sysconf(_SC_NPROCESSORS_ONLN));
  while (access(descriptor, F_OK) != 0) usleep(20);
  start(work);
  puts("started");
  fflush(stdout);
  return idle(unused);
}

int main(int argc, char** argv) {
  const int racing = argc > 1 && strcmp(argv[1], "racing") == 0;
  for (int i = 0; racing && i < kIdleThreads; i++) start(idle);
  start(racing ? race : work);
  puts("ready");
  fflush(stdout);
  if (racing) pause();
  pthread_exit(NULL);
}
