// Touches PAGES fresh pages, and closes the descriptors 700 to 709 once each. With "wait" it does
// so for each byte on its standard input, in a new thread, and answers with a line.
//
//   known_counts PAGES [wait]
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { kPageSize = 4096 };

static void* work(void* argument) {
  const size_t size = (size_t)argument * kPageSize;
  volatile char* const pages =
      mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise((void*)pages, size + 1, MADV_NOHUGEPAGE);
  for (size_t at = 0; at < size; at += kPageSize) pages[at] = 1;
  for (int fd = 700; fd < 710; fd++) close(fd);
  return NULL;
}

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  void* const pages = (void*)atol(argv[1]);
  if (argc == 2) work(pages);
  for (char byte; argc == 3 && read(STDIN_FILENO, &byte, 1) == 1;) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, pages) != 0 || pthread_join(thread, NULL) != 0) abort();
    if (write(STDOUT_FILENO, "\n", 1) != 1) abort();
  }
  return 0;
}
