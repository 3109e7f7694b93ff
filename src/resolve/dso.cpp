#include "kvmprof/resolve/dso.h"

namespace kvmprof {

Dso::Dso(const Description& description, std::function<Contents()> load)
    : description_(description), contents_(std::move(load)), call_frame_info_([this] {
        const Binary* const file = kind() == Kind::File ? binary() : nullptr;
        return file != nullptr ? std::make_unique<CallFrameInfo>(*file) : nullptr;
      }) {}

void Dso::move_names_to(NamePool& names) {
  description_.path = names.intern(*description_.path);
  description_.short_name = names.intern(*description_.short_name);
}

const SymbolTable* Dso::symbols() const {
  const Contents& contents = contents_.get();
  return contents.binary ? &contents.binary->symbols() : contents.symbols.table.get();
}

std::optional<Dso::Hit> Dso::symbol_at(uint64_t place) const {
  const SymbolTable* const table = symbols();
  if (!table) return std::nullopt;
  const auto code = code_at(place);
  if (!code && binary()) return std::nullopt;
  const uint64_t address = code ? code->address.value : place - contents_.get().symbols.shift;
  const Symbol* const symbol = table->find(address);
  if (!symbol) return std::nullopt;
  return Hit{symbol, address - symbol->start};
}

std::optional<Dso::Code> Dso::code_at(uint64_t place) const {
  const auto& [file, symbols] = contents_.get();
  if (symbols.binary) return Code{symbols.binary.get(), ElfAddress(place - symbols.shift)};
  const auto address = file ? file->address_of(FileOffset(place)) : std::nullopt;
  if (!address) return std::nullopt;
  return Code{file.get(), *address};
}

}  // namespace kvmprof
