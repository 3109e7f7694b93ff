#include "kvmprof/resolve/dso.h"

namespace kvmprof {

const SymbolTable* Dso::symbols() const {
  const Contents& contents = contents_.get();
  return contents.binary ? &contents.binary->symbols() : contents.symbols.table.get();
}

std::optional<Dso::Hit> Dso::symbol_at(uint64_t place) const {
  const SymbolTable* const table = symbols();
  if (!table) return std::nullopt;
  uint64_t address = place - contents_.get().symbols.shift;
  if (const Binary* const file = binary()) {
    const auto linked = file->address_of(FileOffset(place));
    if (!linked) return std::nullopt;
    address = linked->value;
  }
  const Symbol* const symbol = table->find(address);
  if (!symbol) return std::nullopt;
  return Hit{symbol, address - symbol->start};
}

}  // namespace kvmprof
