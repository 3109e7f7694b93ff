#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "kvmprof/symbols/elf/symbol_table.h"

#include "time_each.h"

namespace kvmprof {
namespace {

// Too many for the branch predictor to learn their paths.
constexpr size_t kAddresses = size_t{1} << 16;
constexpr uint64_t kLargestFunction = 512;

void look_up_symbols(benchmark::State& state) {
  std::mt19937_64 chance(static_cast<uint64_t>(state.range()));
  symbols::SymbolTableBuilder builder;
  uint64_t end = 0;
  for (int64_t count = 0; count < state.range(); ++count) {
    const uint64_t size = 1 + (chance() % kLargestFunction);
    builder.add(end, size, "function", symbols::Binding::Global);
    end += size;
  }
  const symbols::SymbolTable table = std::move(builder).build();
  std::vector<uint64_t> addresses(kAddresses);
  std::ranges::generate(addresses, [&] { return chance() % end; });

  bool found_all = true;
  while (state.KeepRunning()) {
    for (const uint64_t address : addresses) found_all &= table.find(address) != nullptr;
  }
  if (!found_all) state.SkipWithError("an address has no symbol");
  show_time_of_each(state, kAddresses);
}

// A library's, and a kernel's.
BENCHMARK(look_up_symbols)->Arg(2'000)->Arg(150'000);

}  // namespace
}  // namespace kvmprof
