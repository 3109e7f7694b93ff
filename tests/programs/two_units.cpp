// Compiled twice, once with SECOND_UNIT, into a program whose inlined calls have lists of ranges.
#include <stdlib.h>

namespace units {

struct Tally {
  long sum = 0;

  [[gnu::always_inline]] void add(long value) {
    if (value == 12345) abort();
    sum += value < 3 ? rand() : value * 99;
  }
};

[[gnu::always_inline]] inline long total(const long* values, int count) {
  Tally tally;
  for (int i = 0; i < count; i++) tally.add(values[i]);
  return tally.sum;
}

long second(const long* values, int count);

#ifdef SECOND_UNIT
long second(const long* values, int count) { return total(values, count) ^ total(values + 1, 2); }
#endif

}  // namespace units

#ifndef SECOND_UNIT
int main(int count, char**) {
  const long values[] = {count, rand(), rand()};
  return static_cast<int>(units::total(values, count) + units::second(values, count));
}
#endif
