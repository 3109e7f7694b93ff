// main > shapes::outer > shapes::middle > shapes::inner, of which the last two are inlined.
// Tests find lines by their marks.
namespace shapes {

volatile unsigned long sink;

[[gnu::always_inline]] inline void inner(int rounds) {
  for (int i = 0; i < rounds; i++) sink = sink + 1;  // mark: loop
}

[[gnu::always_inline]] inline void middle(int rounds) {
  inner(rounds);  // mark: calls inner
  sink = 0;
}

[[gnu::noipa]] void outer(int rounds) {
  middle(rounds);  // mark: calls middle
  sink = 1;
}

}  // namespace shapes

int main() {
  for (int i = 0; i < 30; i++) shapes::outer(3'000'000);  // mark: calls outer
}
