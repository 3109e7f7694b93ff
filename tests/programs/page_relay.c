// Touches each of RUNNERS * 100 fresh pages once, in `touch`, and prints the address of the first.
// Each runner is a process that takes about 50 ms, starts the next and ends.
//
//   page_relay RUNNERS
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { kPages = 100, kPageSize = 4096 };

__attribute__((noipa)) void touch(volatile char* page) { *page = 1; }

int main(int argc, char** argv) {
  const int runners = argc == 2 ? atoi(argv[1]) : 0;
  const size_t size = (size_t)runners * kPages * kPageSize;
  char* page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int finish[2];
  if (page == MAP_FAILED || pipe(finish) != 0) return 1;
  madvise(page, size, MADV_NOHUGEPAGE);
  printf("%p\n", (void*)page);
  fflush(stdout);

  if (fork() != 0) {
    close(finish[1]);
    char nothing;
    return (int)read(finish[0], &nothing, 1);
  }
  for (int runner = 0; runner < runners; runner++) {
    for (int i = 0; i < kPages; i++, page += kPageSize) {
      touch(page);
      usleep(400);
    }
    if (fork() != 0) break;
  }
  return 0;
}
