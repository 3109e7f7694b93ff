// Spends its time in the vdso's time(), which calls no other function.
#include <time.h>

int main(void) {
  while (clock() < CLOCKS_PER_SEC / 10) {
    for (int call = 0; call < 100000; call++) time(NULL);
  }
  return 0;
}
