#include "kvmprof/guest/kernel/packed_symbols.h"

#include <algorithm>
#include <cstring>

namespace kvmprof::guest {
namespace {

struct PackedRow {
  uint64_t value = 0;
  uint32_t name_offset = 0;
  uint16_t name_size = 0;
  char type = 0;
  bool is_relative = false;
};

PackedRow packed_row(Bytes block, size_t index) {
  PackedRow row;
  std::memcpy(&row, &block[index * sizeof row], sizeof row);
  return row;
}

}  // namespace

PackedSymbols::PackedSymbols(const std::vector<GuestSymbol>& symbols) : count_(symbols.size()) {
  const auto text = std::ranges::find(symbols, "_stext", &GuestSymbol::name);
  if (text != symbols.end()) base_ = text->address.value;

  size_t end = count_ * sizeof(PackedRow);
  size_t size = end;
  for (const GuestSymbol& symbol : symbols) size += symbol.name.size();
  ByteBuffer block(size);
  for (size_t index = 0; const GuestSymbol& symbol : symbols) {
    // Per-CPU variables count from zero, and KASLR leaves them there.
    const bool moves = symbol.address.value >= base_ / 2;
    const PackedRow row{.value = symbol.address.value - (moves ? base_ : 0),
                        .name_offset = static_cast<uint32_t>(end),
                        .name_size = static_cast<uint16_t>(symbol.name.size()),
                        .type = symbol.type,
                        .is_relative = moves};
    std::memcpy(&block[index++ * sizeof row], &row, sizeof row);
    std::memcpy(block.data() + end, symbol.name.data(), row.name_size);
    end += row.name_size;
  }
  block_ = SharedBytes(std::move(block));
}

PackedSymbols::Entry PackedSymbols::operator[](size_t index) const {
  const PackedRow row = packed_row(block_.bytes(), index);
  return {GuestVirtual(row.value + (row.is_relative ? base_ : 0)), row.type,
          as_text(block_.bytes().subspan(row.name_offset, row.name_size))};
}

std::optional<GuestVirtual> PackedSymbols::address_of(std::string_view name) const {
  for (size_t index = 0; index < count_; ++index) {
    if (packed_row(block_.bytes(), index).name_size != name.size()) continue;
    if (const Entry entry = (*this)[index]; entry.name == name) return entry.address;
  }
  return std::nullopt;
}

std::vector<GuestSymbol> PackedSymbols::unpack() const {
  std::vector<GuestSymbol> symbols;
  symbols.reserve(count_);
  for (size_t index = 0; index < count_; ++index) {
    const Entry entry = (*this)[index];
    symbols.push_back({entry.address, entry.type, std::string(entry.name)});
  }
  return symbols;
}

}  // namespace kvmprof::guest
