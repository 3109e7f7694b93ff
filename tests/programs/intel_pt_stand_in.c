// A preloaded library that plays the kernel's part of Intel PT. A dummy event stands in for each
// that traces or samples a trace, and the buffers are files in $STAND_IN, so that a test can play
// the CPU. What the program asks for is appended to the file "log" there.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { kPmuType = 99, kMostEvents = 4096, kPage = 4096 };

static struct {
  __u64 id;
  int cpu;
} played[kMostEvents];
static int played_count;

static long kernel(long number, long a, long b, long c, long d, long e, long f) {
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  if ((unsigned long)number < -4095UL) return number;
  errno = -number;
  return -1;
}

static int open_file(const char* name, int flags) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN"), name);
  return open(path, O_RDWR | O_CREAT | O_CLOEXEC | flags, 0666);
}

static void note(const char* format, ...) {
  const int log = open_file("log", O_APPEND);
  va_list values;
  va_start(values, format);
  vdprintf(log, format, values);
  va_end(values);
  close(log);
}

static __u64 id_of(int fd) {
  __u64 id = 0;
  kernel(SYS_ioctl, fd, PERF_EVENT_IOC_ID, (long)&id, 0, 0, 0);
  return id;
}

// The CPU of an event that is played here, which is -1 for a thread's. False for any other.
static int is_played(int fd, int* cpu) {
  const __u64 id = played_count > 0 && fd >= 0 ? id_of(fd) : 0;
  for (int i = 0; i < played_count; i++) {
    if (played[i].id == id) return *cpu = played[i].cpu, 1;
  }
  return 0;
}

// The switches of whole CPUs are refused if $STAND_IN_UNPRIVILEGED is set, and else never come.
static long open_event(struct perf_event_attr attr, int pid, int cpu, int leader, long flags) {
  const int plays = attr.type == kPmuType || attr.aux_sample_size > 0;
  if (pid == -1 && getenv("STAND_IN_UNPRIVILEGED")) return errno = EACCES, -1;
  if (plays || attr.context_switch) note("open %u %d %d\n", attr.type, pid, cpu);
  if (pid == -1) pid = attr.context_switch = attr.text_poke = 0;
  if (plays) {
    attr.type = PERF_TYPE_SOFTWARE;
    attr.config = PERF_COUNT_SW_DUMMY;
    attr.sample_type &= ~PERF_SAMPLE_AUX;
    attr.aux_sample_size = attr.aux_watermark = 0;
  }
  const long fd = kernel(SYS_perf_event_open, (long)&attr, pid, cpu, leader, flags, 0);
  if (plays && fd >= 0 && played_count < kMostEvents) {
    played[played_count].id = id_of(fd);
    played[played_count++].cpu = cpu;
    note("id %d %llu\n", cpu, id_of(fd));
  }
  return fd;
}

long syscall(long number, ...) {
  long word[6];
  va_list words;
  va_start(words, number);
  for (int i = 0; i < 6; i++) word[i] = va_arg(words, long);
  va_end(words);
  if (number == SYS_perf_event_open)
    return open_event(*(struct perf_event_attr*)word[0], word[1], word[2], word[3], word[4]);
  return kernel(number, word[0], word[1], word[2], word[3], word[4], word[5]);
}

int ioctl(int fd, unsigned long request, ...) {
  va_list words;
  va_start(words, request);
  const long argument = va_arg(words, long);
  va_end(words);
  int cpu;
  if (is_played(fd, &cpu)) {
    if (request == PERF_EVENT_IOC_ENABLE) note("enable %d\n", cpu);
    if (request == PERF_EVENT_IOC_DISABLE) note("disable %d\n", cpu);
    if (request == PERF_EVENT_IOC_SET_FILTER) return note("filter %s\n", (char*)argument), 0;
  }
  return kernel(SYS_ioctl, fd, request, argument, 0, 0, 0);
}

// One tick of the TSC is half a nanosecond here, and it began at 1000.
static void* map_buffer(int fd, int cpu, size_t size, int protection, off_t offset) {
  char name[32];
  snprintf(name, sizeof name, "buffer%d", cpu);
  const int file = open_file(name, 0);
  struct perf_event_mmap_page page = {
      .cap_user_time_zero = 1, .time_shift = 3, .time_mult = 4, .time_zero = 1000};
  int is_valid;
  if (offset == 0) {
    // An event without a ring of its own would hang up.
    kernel(SYS_mmap, 0, 2 * kPage, PROT_READ, MAP_SHARED, fd, 0);
    is_valid = pwrite(file, &page, sizeof page, 0) > 0;
  } else {
    // What the kernel demands.
    is_valid = pread(file, &page, sizeof page, 0) > 0 && page.aux_offset == (__u64)offset &&
               page.aux_size == size && (size & (size - 1)) == 0 &&
               offset >= lseek(file, 0, SEEK_END);
    note("map %d %zu %s\n", cpu, size, protection & PROT_WRITE ? "whole" : "overwritten");
  }
  long area = -1;
  errno = EINVAL;
  if (is_valid && ftruncate(file, offset + size) == 0)
    area = kernel(SYS_mmap, 0, size, protection, MAP_SHARED, file, offset);
  close(file);
  return (void*)area;
}

void* mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset) {
  int cpu;
  if (is_played(fd, &cpu)) return map_buffer(fd, cpu, size, protection, offset);
  return (void*)kernel(SYS_mmap, (long)address, size, protection, flags, fd, offset);
}

void* mmap64(void* address, size_t size, int protection, int flags, int fd, off_t offset) {
  return mmap(address, size, protection, flags, fd, offset);
}
