// A JIT that does what its arguments say, in their order. While it runs its code, the thread has
// the name that the code should get.
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { kPage = 4096, kAll = PROT_READ | PROT_WRITE | PROT_EXEC };

// mov ecx, 0x40000; 1: dec ecx; jnz 1b; ret
static const unsigned char kLoop[] = {0xb9, 0, 0, 4, 0, 0xff, 0xc9, 0x75, 0xfc, 0xc3};
static void* const kPlace = (void*)0x200000000000;
static char map_path[64], dump_path[64];
static int dump = -1;

static void must(int holds) {
  if (!holds) exit(1);
}

static uint64_t now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

static void map_twice(int file) {
  must(write(file, kLoop, sizeof kLoop) > 0);
  must(mmap(kPlace, kPage, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, file, 0) == kPlace);
}

static void make_code(const char* kind) {
  if (!strcmp(kind, "memfd")) return map_twice(memfd_create("doublemapper", 0));
  if (!strcmp(kind, "file")) {
    map_twice(open("code", O_RDWR | O_CREAT, 0600));
    return must(unlink("code") == 0);
  }
  if (!strcmp(kind, "sysv")) {
    const int id = shmget(IPC_PRIVATE, kPage, 0700);
    must(shmat(id, kPlace, SHM_EXEC) == kPlace && shmctl(id, IPC_RMID, NULL) == 0);
  } else {
    const int sharing = strcmp(kind, "shared") ? MAP_PRIVATE : MAP_SHARED;
    const int rights = strcmp(kind, "mprotect") ? kAll : PROT_READ | PROT_WRITE;
    must(mmap(kPlace, kPage, rights, sharing | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == kPlace);
  }
  memcpy(kPlace, kLoop, sizeof kLoop);
  if (!strcmp(kind, "mprotect")) must(mprotect(kPlace, kPage, PROT_READ | PROT_EXEC) == 0);
}

static void write_map(const char* name, const char* mode) {
  sprintf(map_path, "/tmp/perf-%d.map", getpid());
  FILE* map = fopen(map_path, mode);
  must(map && fprintf(map, "%p 0x10 %s\r\n", kPlace, name) > 0 && fclose(map) == 0);
}

static void write_dump(const char* name) {
  if (dump < 0) {
    sprintf(dump_path, "jit-%d.dump", getpid());
    dump = open(dump_path, O_RDWR | O_CREAT | O_TRUNC, 0644);
    const uint32_t header[10] = {0x4a695444, 1, sizeof header, 62, 0, getpid()};
    must(write(dump, header, sizeof header) > 0);
    must(mmap(NULL, kPage, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump, 0) != MAP_FAILED);
  }
  const uint64_t size = 56 + strlen(name) + 1 + sizeof kLoop, pid = getpid();
  const uint64_t time = now(CLOCK_MONOTONIC), place = (uintptr_t)kPlace;
  const uint64_t load[] = {size << 32, time, pid << 32 | pid, place, place, sizeof kLoop, time};
  must(write(dump, load, sizeof load) > 0 && write(dump, name, strlen(name) + 1) > 0 &&
       write(dump, kLoop, sizeof kLoop) > 0);
}

static void run(const char* name, uint64_t milliseconds) {
  prctl(PR_SET_NAME, name);
  const uint64_t end = now(CLOCK_THREAD_CPUTIME_ID) + milliseconds * 1000000;
  while (now(CLOCK_THREAD_CPUTIME_ID) < end) ((void (*)(void))kPlace)();
}

// Until a byte comes in, or the input ends.
static void serve(const char* name) {
  printf("%d\n", getpid());
  fflush(stdout);
  struct pollfd input = {.fd = 0, .events = POLLIN};
  while (poll(&input, 1, 4) == 0) run(name, 2);
  char byte;
  must(read(0, &byte, 1) >= 0);
}

int main(int argc, char** argv) {
  for (int i = 1; i < argc; i++) {
    char* value = argv[i];
    const char* step = strsep(&value, "=");
    if (!strcmp(step, "code")) make_code(value);
    if (!strcmp(step, "map")) write_map(value, "a");
    if (!strcmp(step, "new-map")) write_map(value, "w");
    if (!strcmp(step, "dump")) write_dump(value);
    if (!strcmp(step, "run")) run(value, 80);
    if (!strcmp(step, "serve")) serve(value);
    if (!strcmp(step, "pid")) printf("%d\n", getpid());
    if (!strcmp(step, "fork") && fork() != 0) must(wait(NULL) > 0), i = argc;
    if (!strcmp(step, "exec")) argv[i] = argv[0], execv(argv[0], argv + i);
  }
}
