#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "kvmprof/symbols/elf/symbol_table.h"

namespace kvmprof::resolve {

// Keeps one of all symbol tables that differ only in where they lie. They are compared symbol by
// symbol, and never by a build id, which a guest can choose. Any thread may use it.
class TwinTables {
 public:
  // The same names at the same addresses, from an earlier table if one is still in use.
  symbols::PlacedSymbols share(std::shared_ptr<const symbols::SymbolTable> table);
  void forget_unused();

 private:
  std::mutex mutex_;
  std::map<uint64_t, std::weak_ptr<const symbols::SymbolTable>> tables_;  // by a hash
};

}  // namespace kvmprof::resolve
