// Runs a copy of a function from anonymous memory, and names that place twice in perf-PID.map.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern const char __start_template[], __stop_template[];

__attribute__((section("template"), used)) static void count_down(volatile long rounds) {
  while (rounds > 0) rounds--;
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const size_t size = __stop_template - __start_template;
  void* code =
      mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char path[4096];
  snprintf(path, sizeof path, "%s/perf-%d.map", argv[1], getpid());
  FILE* map = fopen(path, "w");
  if (code == MAP_FAILED || map == NULL) return 1;
  memcpy(code, __start_template, size);
  fprintf(map, "%lx %zx thrown away\n", (unsigned long)code, size);
  fprintf(map, "%lx %zx compiled again\n", (unsigned long)code, size);
  fclose(map);
  ((void (*)(long))code)(40000000);
}
