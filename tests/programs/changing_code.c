// Runs in a guest, and keeps putting other code at the same addresses. The address of a sample
// tells which code it must be in.
//
//   changing_code remap     maps one kind of code after the other at 0x10000000, for ever
//   changing_code relay     starts /run/one as pid 5000 again and again, which becomes /run/two
//   changing_code family    has threads, a zombie and a stopped child, as user 1234, and sleeps
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PLACE ((char*)0x10000000)
#define PAGE 4096
#define TURNS 6000000

static void check(int ok, const char* what) {
  if (ok) return;
  perror(what);
  exit(1);
}

// Each kind has its loop 0x100 bytes further on. Without a file it is anonymous.
static void run_from(int file, int kind) {
  static const unsigned char loop[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};  // dec %rdi; jnz; ret
  check(file < 0 || ftruncate(file, PAGE) == 0, "ftruncate");
  const int flags = MAP_FIXED | (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
  check(mmap(PLACE, PAGE, PROT_READ | PROT_WRITE, flags, file, 0) == PLACE, "mmap");
  char* const start = PLACE + 0x100 * kind;
  memcpy(start, loop, sizeof loop);
  check(mprotect(PLACE, PAGE, PROT_READ | PROT_EXEC) == 0, "mprotect");
  ((void (*)(long))start)(TURNS);
  munmap(PLACE, PAGE);
  close(file);
}

static int create(const char* path) {
  const int file = open(path, O_RDWR | O_CREAT, 0700);
  check(file >= 0, path);
  return file;
}

// Each file is gone before the next comes, so the kernel's objects for them are used again.
static void remap(void) {
  for (;;) {
    run_from(create("/run/first"), 0);
    unlink("/run/first");
    run_from(create("/run/mount/second"), 1);
    unlink("/run/mount/second");
    run_from(-1, 2);
    run_from(memfd_create("jit", 0), 3);
    const int file = create("/run/gone");
    unlink("/run/gone");
    run_from(file, 4);
  }
}

static void relay(void) {
  for (;;) {
    const int last_pid = create("/proc/sys/kernel/ns_last_pid");
    check(write(last_pid, "4999", 4) == 4, "ns_last_pid");
    close(last_pid);
    if (fork() == 0) {
      if (getpid() != 5000) _exit(0);  // another process was quicker
      check(execl("/run/one", "one", "one", NULL) == 0, "/run/one");
    }
    wait(NULL);
  }
}

__attribute__((noipa)) static void spin_one(void) {
  for (volatile long turn = 0; turn < TURNS; ++turn) continue;
}

__attribute__((noipa)) static void spin_two(void) {
  for (volatile long turn = TURNS; turn > 0; --turn) continue;
}

static void* rest(void* unused) {
  for (;;) pause();
  return unused;
}

static void family(void) {
  check(setuid(1234) == 0, "setuid");
  if (fork() == 0) exit(0);
  if (fork() == 0) raise(SIGSTOP);
  for (const char* const* name = (const char* const[]){"left", "right", NULL}; *name; ++name) {
    pthread_t thread;
    check(pthread_create(&thread, NULL, rest, NULL) == 0, "pthread_create");
    pthread_setname_np(thread, *name);
  }
  rest(NULL);
}

int main(int argc, char** argv) {
  const char* const mode = argc > 1 ? argv[1] : "";
  if (strcmp(mode, "remap") == 0) remap();
  if (strcmp(mode, "relay") == 0) relay();
  if (strcmp(mode, "family") == 0) family();
  if (strcmp(mode, "two") == 0) spin_two();
  if (strcmp(mode, "one") == 0) {
    spin_one();
    check(execl("/run/two", "two", "two", NULL) == 0, "/run/two");
  }
  return 0;
}
