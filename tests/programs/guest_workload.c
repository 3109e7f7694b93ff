// Keeps a guest busy on three known paths, and counts its rounds in a file:
//
//   main > run_round > compute > spin_leaf
//   main > run_round > read_random > read(2)
//   main > run_round > stat_files > stat(2)
//
// Given LAP, it prints the CPU's time-stamp counter each time that it has done so many rounds.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// Each caller touches `sink` after its last call, which rules out a tail call.
#define KEEP_FRAME __attribute__((noipa))

static volatile unsigned long sink;

KEEP_FRAME void spin_leaf(void) {
  // A local in memory makes even this leaf set up a frame, so that its caller is not hidden.
  volatile int step = 1;
  for (int i = 0; i < 200000; i++) sink += step;
}

KEEP_FRAME void compute(void) {
  spin_leaf();
  sink++;
}

KEEP_FRAME void read_random(int fd) {
  static char buffer[1 << 16];
  for (int i = 0; i < 2; i++) sink += read(fd, buffer, sizeof buffer);
}

KEEP_FRAME void stat_files(void) {
  struct stat status;
  for (int i = 0; i < 30; i++) sink += stat("/proc/self/status", &status);
}

KEEP_FRAME void run_round(int random_fd) {
  compute();
  read_random(random_fd);
  stat_files();
  sink++;
}

static volatile uint64_t* map_counter(const char* path) {
  const int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
  if (fd < 0 || ftruncate(fd, sizeof(uint64_t)) != 0) return MAP_FAILED;
  return mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    fputs("usage: guest_workload COUNTER_FILE [LAP]\n", stderr);
    return 2;
  }
  volatile uint64_t* rounds = map_counter(argv[1]);
  const int random_fd = open("/dev/urandom", O_RDONLY);
  if (rounds == MAP_FAILED || random_fd < 0) {
    perror("guest_workload");
    return 1;
  }
  const uint64_t lap = argc == 3 ? strtoull(argv[2], NULL, 10) : 0;
  for (;; ++*rounds) {
    run_round(random_fd);
    if (lap != 0 && *rounds % lap == 0)
      dprintf(STDOUT_FILENO, "lap %llu\n", __builtin_ia32_rdtsc());
  }
}
