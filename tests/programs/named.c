// Spends its time in a function of each kind that has its own source of names.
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

#ifdef WITH_DROPPED_CODE
#define TIMES_8(code) code code code code code code code code

// With --gc-sections its lines stay behind, at the addresses of the other functions.
void dropped(void) { TIMES_8(TIMES_8(TIMES_8(TIMES_8(sink++;)))) }
#endif

int main(void) {
  local_work();
  exported_work();
}
