#include "guest_kernels/twin_tables.h"

#include <algorithm>
#include <tuple>

#include "kvmprof/base/interner.h"

namespace kvmprof::resolve {
namespace {

uint64_t first_address(const symbols::SymbolTable& table) {
  return table.symbols().front().start();
}

// Gives all that a symbol of this table says, but for where the table lies.
auto unplaced_in(const symbols::SymbolTable& table) {
  return [first = first_address(table)](const symbols::Symbol& symbol) {
    return std::tuple(symbol.start() - first, symbol.end() - first, symbol.name(),
                      symbol.is_sized());
  };
}

uint64_t hash_unplaced(const symbols::SymbolTable& table) {
  uint64_t hash = 0;
  for (const symbols::Symbol& symbol : table.symbols()) {
    hash = hash_of(hash, symbol.end() - first_address(table),
                   std::hash<std::string_view>()(symbol.name()));
  }
  return hash;
}

}  // namespace

symbols::PlacedSymbols TwinTables::share(std::shared_ptr<const symbols::SymbolTable> table) {
  if (!table || table->symbols().empty()) return {.table = std::move(table)};
  const uint64_t hash = hash_unplaced(*table);
  const std::scoped_lock lock(mutex_);
  std::weak_ptr<const symbols::SymbolTable>& known = tables_[hash];
  if (const auto twin = known.lock();
      twin && std::ranges::equal(twin->symbols(), table->symbols(), {}, unplaced_in(*twin),
                                 unplaced_in(*table))) {
    return {.table = twin, .shift = first_address(*table) - first_address(*twin)};
  }
  known = table;
  return {.table = std::move(table)};
}

void TwinTables::forget_unused() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(tables_, [](const auto& entry) { return entry.second.expired(); });
}

}  // namespace kvmprof::resolve
