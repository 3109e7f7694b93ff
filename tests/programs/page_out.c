// Swaps out each writable mapping of 64 MiB or more of the process with the given pid.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  char path[64];
  snprintf(path, sizeof path, "/proc/%s/maps", argv[1]);
  FILE* maps = fopen(path, "r");
  const long process = syscall(SYS_pidfd_open, atoi(argv[1]), 0);
  if (!maps || process < 0) return 1;
  unsigned long start = 0;
  unsigned long end = 0;
  char rights[5];
  while (fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, rights) == 3) {
    const struct iovec range = {(void*)start, end - start};
    if (rights[1] != 'w' || range.iov_len < 64 << 20) continue;
    if (syscall(SYS_process_madvise, process, &range, 1, MADV_PAGEOUT, 0) < 0) return 1;
  }
  return 0;
}
