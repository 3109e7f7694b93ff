// Threads that wait in known ways, under known stacks. Each is named as its argument, and the main
// thread sleeps for good once it has started them all.
//
//   pipe      reads a pipe, in await_message < serve_pipe
//   futex     waits on a futex, in await_turn < serve_futex
//   waker     wakes those two five times a second; without it they never wake
//   vfork     waits uninterruptibly for a child that sleeps, in await_child
//   napper    runs for 2 ms and sleeps for 3 ms, in take_nap
//   spinner   runs on the first CPU, in spin_for
//   NUMBER    so many threads called "crowd", which sleep for good in await_nothing
#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
// Keeps the call before it from becoming a jump.
#define STAY() __asm__ volatile("")

static int pipe_ends[2];
static int turn;

FRAME static void await_message(void) {
  char byte;
  if (read(pipe_ends[0], &byte, 1) != 1) exit(1);
}

FRAME static void await_turn(void) {
  syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, 0, NULL, NULL, 0);
  STAY();
}

FRAME static void await_nothing(void) {
  pause();
  STAY();
}

FRAME static void await_child(void) {
  if (vfork() == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "child");
    for (;;) await_nothing();
  }
  STAY();
}

FRAME static void take_nap(long milliseconds) {
  nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000}, NULL);
  STAY();
}

static long now_in_microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

FRAME static void spin_for(long milliseconds) {
  for (const long end = now_in_microseconds() + milliseconds * 1000; now_in_microseconds() < end;) {
    for (volatile int i = 0; i < 20000; ++i) continue;
  }
}

FRAME static void serve_pipe(void) {
  for (;;) await_message();
}

FRAME static void serve_futex(void) {
  for (;;) await_turn();
}

FRAME static void wake_others(void) {
  for (;;) {
    take_nap(200);
    if (write(pipe_ends[1], "", 1) != 1) exit(1);
    syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
  }
}

FRAME static void nap_often(void) {
  for (;;) {
    spin_for(2);
    take_nap(3);
  }
}

FRAME static void spin_on_first_cpu(void) {
  cpu_set_t first = {{1}};
  sched_setaffinity(0, sizeof first, &first);
  for (;;) spin_for(1000);
}

static const struct Role {
  const char* name;
  void (*play)(void);
} roles[] = {{"crowd", await_nothing},      {"pipe", serve_pipe},   {"futex", serve_futex},
             {"waker", wake_others},        {"vfork", await_child}, {"napper", nap_often},
             {"spinner", spin_on_first_cpu}};

FRAME static void* play_role(void* argument) {
  const struct Role* role = argument;
  prctl(PR_SET_NAME, role->name);
  role->play();
  return NULL;
}

static void start(const struct Role* role) {
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 64 << 10);
  pthread_t thread;
  if (pthread_create(&thread, &small, play_role, (void*)role) != 0) exit(1);
}

int main(int count, char** words) {
  if (pipe(pipe_ends) != 0) return 1;
  for (int word = 1; word < count; ++word) {
    for (int left = atoi(words[word]); left > 0; --left) start(&roles[0]);
    for (size_t role = 0; role < sizeof roles / sizeof *roles; ++role) {
      if (strcmp(words[word], roles[role].name) == 0) start(&roles[role]);
    }
  }
  for (;;) await_nothing();
}
