#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace kvmprof {

struct Symbol {
  uint64_t start = 0;
  uint64_t end = 0;
  std::string_view name;  // as the file has it: mangled, and not yet printable
};

// Sorted once and never changed, so any thread may look things up.
class SymbolTable {
 public:
  const Symbol* find(uint64_t address) const;
  std::span<const Symbol> symbols() const { return symbols_; }

 private:
  std::vector<Symbol> symbols_;
};

// A table, and where it lies: an address there is `shift` more than the table says, modulo 2^64.
struct PlacedSymbols {
  std::shared_ptr<const SymbolTable> table;  // none when there are no names
  uint64_t shift = 0;
};

}  // namespace kvmprof
