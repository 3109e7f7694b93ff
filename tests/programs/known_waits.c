// Waits under known stacks, and prints for each the nanoseconds that it was off the CPU.
//   known_waits           naps and works, beside a thread that never wakes up
//   known_waits stay      says "ready", and sleeps until its input ends
//   known_waits rally N   has two threads wake each other N times
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noinline, noclone))

static int silent[2], there[2], back[2];

static int64_t now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

// Grows only while the calling thread is off the CPU.
static int64_t time_away(void) { return now(CLOCK_MONOTONIC) - now(CLOCK_THREAD_CPUTIME_ID); }

// The C library's wrappers keep no frame pointer.
static inline __attribute__((always_inline)) long call(long number, long a, void* b, long c) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
  return number;
}

OWN_FRAME static int64_t sleep_for(long nanoseconds) {
  const struct timespec length = {.tv_nsec = nanoseconds};
  const int64_t before = time_away();
  call(SYS_nanosleep, (long)&length, NULL, 0);
  return time_away() - before;
}

OWN_FRAME static void take_byte(int fd) {
  char byte;
  now(CLOCK_MONOTONIC);  // a function that calls none gets no frame
  call(SYS_read, fd, &byte, 1);
}

OWN_FRAME static void long_nap(int64_t* sum) { *sum += sleep_for(300000000); }
OWN_FRAME static void brief_nap(int64_t* sum) { *sum += sleep_for(500000); }
OWN_FRAME static void short_nap(int64_t* sum) { *sum += sleep_for(3000000); }

OWN_FRAME static void work(void) {
  const int64_t end = now(CLOCK_THREAD_CPUTIME_ID) + 100000000;
  while (now(CLOCK_THREAD_CPUTIME_ID) < end) {
    for (volatile int i = 0; i < 100000; i++) continue;
  }
}

OWN_FRAME static void* never_wakes(void* unused) {
  take_byte(silent[0]);
  return unused;
}

static void* return_balls(void* unused) {
  for (;;) {
    take_byte(there[0]);
    if (write(back[1], "", 1) != 1) return unused;
  }
}

int main(int argc, char** argv) {
  const int64_t start = now(CLOCK_MONOTONIC);
  pthread_t thread;
  if (pipe(silent) != 0 || pipe(there) != 0 || pipe(back) != 0) return 1;
  pthread_create(&thread, NULL, argc == 3 ? return_balls : never_wakes, NULL);
  if (argc == 3) {
    const int64_t before = time_away();
    for (int left = atoi(argv[2]); left > 0 && write(there[1], "", 1) == 1; left--)
      take_byte(back[0]);
    printf("away %ld\n", time_away() - before);
  } else if (argc == 2) {
    puts("ready");
    fflush(stdout);
    take_byte(STDIN_FILENO);
  } else {
    int64_t longs = 0, briefs = 0, shorts = 0;
    long_nap(&longs);
    for (int i = 0; i < 250; i++) {
      brief_nap(&briefs);
      short_nap(&shorts);
    }
    work();
    printf("long_nap %ld\nbrief_nap %ld\nshort_nap %ld\n", longs, briefs, shorts);
  }
  printf("elapsed %ld\n", now(CLOCK_MONOTONIC) - start);
  return 0;
}
