// main > heavy > spin and main > light > spin, three to one, and a little in add and in recursion.
#include <stdlib.h>

static volatile unsigned long sink;

#define FUNCTION __attribute__((noipa)) void

FUNCTION spin(int rounds) {
  for (int i = 0; i < rounds; i++) sink += i;
}

// Its name is also a hexadecimal number.
FUNCTION add(void) {
  for (int i = 0; i < 1000000; i++) sink++;
}

FUNCTION heavy(void) { spin(3000000); }

FUNCTION light(void) { spin(1000000); }

FUNCTION recurse(int depth) { depth ? recurse(depth - 1) : spin(500000); }

// The call is its last instruction, so the return address is the start of the next function.
__attribute__((noreturn)) FUNCTION finish(void) {
  spin(20000000);
  exit(0);
}

FUNCTION never_returns(void) { finish(); }

FUNCTION never_called(void) { sink++; }

int main(void) {
  for (int round = 0; round < 60; round++) {
    heavy();
    light();
    add();
    recurse(5);
  }
  never_returns();
}
