// Spends its time in a function of each kind that has its own source of names.
#include <string.h>

#define ROUNDS 20000000

static volatile unsigned long sink;

static inline __attribute__((always_inline)) void inlined_inner(void) {
  for (int i = 0; i < ROUNDS; i++) sink++;
}

static inline __attribute__((always_inline)) void inlined_outer(void) { inlined_inner(); }

// In DWARF 4 an empty range at the start of a unit ends its list, so other code goes first.
__attribute__((noinline)) static void local_work(void) {
  sink = 0;
  inlined_outer();
}

// With -rdynamic it is in .dynsym.
__attribute__((noinline)) void exported_work(void) {
  for (int i = 0; i < ROUNDS; i++) sink--;
}

__attribute__((noinline)) static void call_through_plt(const char* text) {
  for (int i = 0; i < ROUNDS; i++) sink = strlen(text + (sink & 1));
}

#ifdef WITH_DROPPED_CODE
#define TIMES_8(code) code code code code code code code code

// With --gc-sections its lines stay behind, at the addresses of the other functions.
void dropped(void) {
  TIMES_8(TIMES_8(TIMES_8(TIMES_8(sink++;))))
}
#endif

int main(int argc, char** argv) {
  if (argc > 1) {
    call_through_plt(argv[1]);
    return 0;
  }
  local_work();
  exported_work();
}
