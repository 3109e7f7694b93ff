// Runs for a moment on two known paths, and needs no other file:
//
//   _start > run > compute > spin
//   _start > run > read_random > system_call
enum { kRead = 0, kOpen = 2, kExit = 60 };

static volatile long sink = 1;
static char buffer[1 << 16];

__attribute__((noipa)) long system_call(long number, long first, long second, long third) {
  volatile long result;
  __asm__ volatile("syscall"
                   : "=a"(result)
                   : "a"(number), "D"(first), "S"(second), "d"(third)
                   : "rcx", "r11", "memory");
  return result;
}

__attribute__((noipa)) void spin(void) {
  for (volatile int i = 0; i < 200000; i++) sink++;
}

__attribute__((noipa)) void compute(void) {
  spin();
  sink++;
}

__attribute__((noipa)) void read_random(long fd) {
  sink += system_call(kRead, fd, (long)buffer, sizeof buffer);
}

__attribute__((noipa)) void run(void) {
  const long fd = system_call(kOpen, (long)"/dev/urandom", 0, 0);
  for (long round = 0; round < 200; round++) {
    compute();
    read_random(fd);
  }
}

void _start(void) {
  __asm__(".cfi_undefined rip");
  run();
  system_call(kExit, 0, 0, 0);
}
