#include "parse/kallsyms_line.h"

#include <algorithm>
#include <bit>

#include "kvmprof/base/bytes.h"
#include "kvmprof/base/text.h"

namespace kvmprof::ksyms {
namespace {

constexpr uint64_t kEachByte = 0x0101010101010101;
constexpr uint64_t kHighBits = kEachByte * 0x80;
constexpr size_t kMinAddressDigits = 8;

// The high bit of each ASCII byte of `word` that lies in [low, high].
constexpr uint64_t bytes_between(uint64_t word, uint8_t low, uint8_t high) {
  return (word + (kEachByte * (0x80U - low))) & ~(word + (kEachByte * (0x7fU - high))) & kHighBits;
}

// Eight hex digits at once, the first of them in the top byte.
constexpr std::optional<uint64_t> decode_hex_digits(uint64_t word) {
  const uint64_t letters = bytes_between(word, 'a', 'f');
  if ((word & kHighBits) != 0 || (letters | bytes_between(word, '0', '9')) != kHighBits) {
    return std::nullopt;
  }
  word = (word & (kEachByte * 0xf)) + ((letters >> 7) * 9);
  word = (word | (word >> 4)) & 0x00ff00ff00ff00ff;
  word = (word | (word >> 8)) & 0x0000ffff0000ffff;
  return (word | (word >> 16)) & 0xffffffff;
}

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// Every report waits for some 150,000 lines, nearly all of which are what a 64-bit kernel prints
// for a symbol of its own. This takes just those.
bool parse_usual_line(std::string_view line, KallsymsLine& symbol) {
  ByteReader reader(as_bytes(line), std::endian::big);
  const auto high = decode_hex_digits(reader.u64());
  const auto low = decode_hex_digits(reader.u64());
  const std::string_view type = as_text(reader.bytes(3));
  const std::string_view name = as_text(reader.rest());
  if (!high || !low || name.empty()) return false;
  if (type[0] != ' ' || !is_letter(type[1]) || type[2] != ' ') return false;
  if (name.front() <= ' ' || name.back() <= ' ' || name.back() == ']') return false;
  symbol = {.address = (*high << 32) | *low, .type = type[1], .name = name, .module = {}};
  return true;
}

bool parse_any_line(std::string_view line, KallsymsLine& symbol) {
  std::string_view digits = take_word(line);
  for (std::string_view type = take_word(line); !type.empty(); type = take_word(line)) {
    if (type.size() == 1 && is_letter(type[0]) && digits.size() >= kMinAddressDigits) {
      if (const auto address = parse_hex(digits)) {
        symbol = {.address = *address, .type = type[0], .name = take_word(line), .module = {}};
        std::string_view module = take_word(line);
        if (consume_prefix(module, "[")) symbol.module = take_until(module, ']');
        return !symbol.name.empty();
      }
    }
    digits = type;
  }
  return false;
}

}  // namespace

std::optional<KallsymsLine> take_kallsyms_line(std::string_view& text) {
  KallsymsLine symbol;
  while (!text.empty()) {
    const std::string_view line = take_until(text, '\n');
    if (parse_usual_line(line, symbol) || parse_any_line(line, symbol)) return symbol;
  }
  return std::nullopt;
}

void append_kallsyms_line(const KallsymsLine& line, TextBuffer& text) {
  text.hex(line.address, 16, '0');
  text.put(' ');
  text.put(line.type);
  text.put(' ');
  text.put(line.name);
  if (!line.module.empty()) text.print("\t[{}]", line.module);
  text.put('\n');
}

// Kernel symbols are ASCII. In UTF-16 of either byte order that only adds zero bytes, and a byte
// order mark is made of bytes that ASCII lacks. A CR before an LF just makes an empty line.
std::string plain_text(std::string text) {
  text.erase(0, text.find_first_not_of("\xef\xbb\xbf\xfe\xff"));
  std::erase(text, '\0');
  std::ranges::replace(text, '\r', '\n');
  return text;
}

}  // namespace kvmprof::ksyms
