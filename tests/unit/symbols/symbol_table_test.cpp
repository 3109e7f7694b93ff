#include "kvmprof/symbols/elf/symbol_table.h"

#include <array>

#include <gtest/gtest.h>

namespace kvmprof::symbols {
namespace {

TEST(SymbolTable, FindsSymbolsHoweverUnevenlyTheyLie) {
  for (const uint64_t farthest : {uint64_t{0x9000}, uint64_t{1} << 40, UINT64_MAX - 16}) {
    std::vector<Symbol> symbols;
    for (uint64_t start = 0x1000; start < 0x8000; start += 16 + (start % 0x150))
      symbols.emplace_back(range_of(start, 8), "near", true);
    symbols.emplace_back(range_of(farthest, 8), "far", true);
    const SymbolTable table(symbols, nullptr);
    for (const Symbol& symbol : table.symbols()) {
      const std::array found = {table.find(symbol.start() - 1), table.find(symbol.start()),
                                table.find(symbol.end() - 1), table.find(symbol.end())};
      ASSERT_EQ(found, (std::array<const Symbol*, 4>{nullptr, &symbol, &symbol, nullptr}));
    }
    EXPECT_EQ(table.find(UINT64_MAX), nullptr);
  }
}

}  // namespace
}  // namespace kvmprof::symbols
