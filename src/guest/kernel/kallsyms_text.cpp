// Writes symbols as /proc/kallsyms has them.
#include <algorithm>
#include <cstring>

#include "kvmprof/base/text.h"
#include "kvmprof/base/text_buffer.h"
#include "kvmprof/guest/kernel/linux_kernel.h"

namespace kvmprof::guest {
namespace {

constexpr uint64_t kEachByte = 0x0101'0101'0101'0101;

bool is_plain(char character) { return character > ' ' && character <= '~'; }

// Eight characters at a time: one that is too low borrows its top bit, and one too high gets it.
bool is_plain(std::string_view word) {
  if (word.size() < sizeof(uint64_t)) {
    return std::ranges::all_of(word, [](char character) { return is_plain(character); });
  }
  const auto flaws_at = [&](size_t position) {
    uint64_t eight = 0;
    std::memcpy(&eight, &word[position], sizeof eight);
    return (eight - (kEachByte * '!')) | (eight + kEachByte) | eight;
  };
  const size_t last = word.size() - sizeof(uint64_t);
  uint64_t flaws = flaws_at(last);
  for (size_t position = 0; position < last; position += sizeof(uint64_t)) {
    flaws |= flaws_at(position);
  }
  return (flaws & (kEachByte * 0x80)) == 0;
}

void put_word(std::string_view word, TextBuffer& out) {
  if (is_plain(word)) return out.put(word);
  for (const char character : printable(word))
    character == ' ' ? out.put("\\x20") : out.put(character);
}

bool is_text(char type) { return type == 't' || type == 'T' || type == 'w' || type == 'W'; }

// Without the line's end.
void put_symbol(const PackedSymbols::Entry& symbol, size_t word_size, TextBuffer& out) {
  out.hex(symbol.address.value, word_size == 4 && symbol.address.value <= UINT32_MAX ? 8 : 16, '0');
  out.put(' ');
  out.put(is_plain(symbol.type) ? symbol.type : '?');
  out.put(' ');
  put_word(symbol.name, out);
}

}  // namespace

void append_kallsyms(std::span<const GuestSymbol> symbols, size_t word_size,
                     std::string_view module, bool only_text, std::string& out) {
  TextBuffer line;
  for (const GuestSymbol& symbol : symbols) {
    if (only_text && !is_text(symbol.type)) continue;
    line.clear();
    put_symbol({symbol.address, symbol.type, symbol.name}, word_size, line);
    if (!module.empty()) {
      line.put("\t[");
      put_word(module, line);
      line.put(']');
    }
    line.put('\n');
    out += line.text();
  }
}

std::string list_moved_text(const PackedSymbols& symbols, uint64_t shift) {
  constexpr size_t kAmpleLine = 64;
  std::string out;
  out.reserve(symbols.size() * kAmpleLine);
  TextBuffer line;
  for (size_t index = 0; index < symbols.size(); ++index) {
    PackedSymbols::Entry symbol = symbols[index];
    if (!is_text(symbol.type)) continue;
    symbol.address.value += shift;
    line.clear();
    put_symbol(symbol, sizeof(uint64_t), line);
    line.put('\n');
    out += line.text();
  }
  return out;
}

}  // namespace kvmprof::guest
