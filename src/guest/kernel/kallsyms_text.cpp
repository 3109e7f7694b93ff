// Writes symbols as /proc/kallsyms has them.
#include <algorithm>
#include <array>
#include <cstring>

#include "kvmprof/base/text.h"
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

void append_word(std::string_view word, std::string& out) {
  if (is_plain(word)) {
    out += word;
    return;
  }
  for (const char character : printable(word)) {
    out += character == ' ' ? "\\x20" : std::string_view(&character, 1);
  }
}

// The eight digits, with the first in the highest byte.
uint64_t hex_digits_of(uint32_t number) {
  uint64_t digits = number;
  digits = (digits | (digits << 16)) & 0x0000'ffff'0000'ffff;
  digits = (digits | (digits << 8)) & 0x00ff'00ff'00ff'00ff;
  digits = (digits | (digits << 4)) & (kEachByte * 0xf);
  const uint64_t letters = ((digits + (kEachByte * 6)) >> 4) & kEachByte;
  return digits + (kEachByte * '0') + (letters * ('a' - '0' - 10));
}

bool is_text(char type) { return type == 't' || type == 'T' || type == 'w' || type == 'W'; }

// Without the line's end.
void append_symbol(const PackedSymbols::Entry& symbol, size_t word_size, std::string& out) {
  const auto high = static_cast<uint32_t>(symbol.address.value >> 32);
  const std::array<uint64_t, 2> digits{
      __builtin_bswap64(hex_digits_of(high)),
      __builtin_bswap64(hex_digits_of(static_cast<uint32_t>(symbol.address.value)))};
  std::array<char, sizeof digits + 3> head{};
  std::memcpy(head.data(), digits.data(), sizeof digits);
  head[sizeof digits] = head.back() = ' ';
  head[sizeof digits + 1] = is_plain(symbol.type) ? symbol.type : '?';
  out += std::string_view(head.data(), head.size()).substr(word_size == 4 && high == 0 ? 8 : 0);
  append_word(symbol.name, out);
}

}  // namespace

void append_kallsyms(std::span<const GuestSymbol> symbols, size_t word_size,
                     std::string_view module, bool only_text, std::string& out) {
  for (const GuestSymbol& symbol : symbols) {
    if (only_text && !is_text(symbol.type)) continue;
    append_symbol({symbol.address, symbol.type, symbol.name}, word_size, out);
    if (!module.empty()) {
      out += "\t[";
      append_word(module, out);
      out += ']';
    }
    out += '\n';
  }
}

std::string list_moved_text(const PackedSymbols& symbols, uint64_t shift) {
  constexpr size_t kAmpleLine = 64;
  std::string out;
  out.reserve(symbols.size() * kAmpleLine);
  for (size_t index = 0; index < symbols.size(); ++index) {
    PackedSymbols::Entry symbol = symbols[index];
    if (!is_text(symbol.type)) continue;
    symbol.address.value += shift;
    append_symbol(symbol, sizeof(uint64_t), out);
    out += '\n';
  }
  return out;
}

}  // namespace kvmprof::guest
