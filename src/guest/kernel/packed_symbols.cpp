#include "kvmprof/guest/kernel/packed_symbols.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "memory/scratch_bytes.h"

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

// A hash of one byte, so that memchr does most of the search for a name.
char tag_of(std::string_view name) {
  const auto at = [&](size_t index) { return size_t{static_cast<uint8_t>(name[index])}; };
  const size_t size = name.size();
  return static_cast<char>(size + (at(0) * 7) + (at(size / 2) * 37) + (at(size - 1) * 101));
}

PackedSymbols pack(const std::vector<GuestSymbol>& symbols) {
  PackedSymbols::Columns columns;
  std::string texts;
  for (const GuestSymbol& symbol : symbols) {
    texts += symbol.type + symbol.name;
    columns.addresses.push_back(symbol.address);
    columns.starts.push_back(static_cast<uint32_t>(texts.size()));
  }
  columns.texts = texts;
  return PackedSymbols(columns);
}

}  // namespace

PackedSymbols::PackedSymbols(const std::vector<GuestSymbol>& symbols)
    : PackedSymbols(pack(symbols)) {}

PackedSymbols::PackedSymbols(const Columns& columns) {
  // In locals, since the compiler must assume that a write of bytes changes any member.
  const std::span addresses(columns.addresses);
  const std::span starts(columns.starts);
  const char* const texts = columns.texts.data();
  const auto stext = columns.find("_stext");
  const uint64_t base = base_ = stext ? addresses[*stext].value : 0;
  size_t count = 0;
  for (size_t index = 0; index < addresses.size(); ++index) {
    count += starts[index + 1] - starts[index] > 1 ? 1 : 0;
  }
  count_ = count;

  const size_t texts_start = count * (sizeof(PackedRow) + 1);
  ScratchBytes block(texts_start + columns.texts.size());
  std::byte* rows = block.bytes().data();
  std::byte* tags = rows + (count * sizeof(PackedRow));
  std::ranges::copy(as_bytes(columns.texts), rows + texts_start);
  for (size_t index = 0; index < addresses.size(); ++index) {
    const size_t start = starts[index];
    const std::string_view name(texts + start + 1, starts[index + 1] - start - 1);
    if (name.empty()) continue;
    const uint64_t address = addresses[index].value;
    // Per-CPU variables count from zero, and KASLR leaves them there.
    const bool moves = address >= base / 2;
    const PackedRow row{.value = address - (moves ? base : 0),
                        .name_offset = static_cast<uint32_t>(texts_start + start + 1),
                        .name_size = static_cast<uint16_t>(name.size()),
                        .type = texts[start],
                        .is_relative = moves};
    std::memcpy(std::exchange(rows, rows + sizeof row), &row, sizeof row);
    *tags++ = static_cast<std::byte>(tag_of(name));
  }
  block_ = std::move(block).share();
}

std::optional<size_t> PackedSymbols::Columns::find(std::string_view name) const {
  for (size_t index = 0; index < addresses.size(); ++index) {
    if (starts[index + 1] - starts[index] != name.size() + 1) continue;
    if (texts.substr(starts[index] + 1, name.size()) == name) return index;
  }
  return std::nullopt;
}

PackedSymbols::Entry PackedSymbols::operator[](size_t index) const {
  const PackedRow row = packed_row(block_.bytes(), index);
  return {GuestVirtual(row.value + (row.is_relative ? base_ : 0)), row.type,
          as_text(block_.bytes().subspan(row.name_offset, row.name_size))};
}

std::optional<GuestVirtual> PackedSymbols::address_of(std::string_view name) const {
  if (name.empty()) return std::nullopt;
  const std::string_view tags = as_text(block_.bytes().subspan(count_ * sizeof(PackedRow), count_));
  const char tag = tag_of(name);
  for (size_t index = tags.find(tag); index < count_; index = tags.find(tag, index + 1)) {
    if (const Entry entry = (*this)[index]; entry.name == name) return entry.address;
  }
  return std::nullopt;
}

size_t PackedSymbols::count_up_to(GuestVirtual address) const {
  size_t below = 0;
  for (size_t above = count_; below < above;) {
    const size_t middle = std::midpoint(below, above);
    if ((*this)[middle].address <= address) {
      below = middle + 1;
    } else {
      above = middle;
    }
  }
  return below;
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
