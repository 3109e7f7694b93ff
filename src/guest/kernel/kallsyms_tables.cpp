#include "kernel/kallsyms_tables.h"

#include <algorithm>
#include <utility>

#include "kvmprof/base/error.h"

namespace kvmprof::guest {
namespace {

// A character that occurs in any name is the token of its own number.
constexpr std::string_view kDigitTokens("0\0001\0002\0003\0004\0005\0006\0007\0008\0009\0", 20);
constexpr size_t kMaxDigitRunsTried = 256;
constexpr uint32_t kMinSymbols = 512;
constexpr size_t kMaxNameSize = 512;  // KSYM_NAME_LEN
constexpr size_t kMaxTotalNameSize = 64 << 20;
constexpr uint64_t kMaxProbedNames = 32 << 20;
constexpr uint64_t kMaxImageSize = 512 << 20;

// The index starts with a zero and at the next multiple of the tables' alignment, 4 or 8.
std::optional<KallsymsTokens> with_index_after(Bytes image, size_t digits_or_table, size_t first) {
  ByteReader reader = ByteReader(image).at(digits_or_table);
  reader = reader.take(std::min(reader.remaining(), kMaxTokenTableSize));
  for (size_t token = first; token < 256; ++token) reader.c_string();
  if (!reader.ok()) return std::nullopt;
  for (const size_t alignment : {4U, 8U}) {
    const size_t index = align_up(digits_or_table + reader.position(), alignment);
    const size_t offset = ByteReader(image).at(index + (2 * first)).u16();
    if (offset > digits_or_table) continue;
    if (auto tokens = KallsymsTokens::read(image, digits_or_table - offset, index)) return tokens;
  }
  return std::nullopt;
}

// Since Linux 6.1 (73bbb94466fd) a length may take two bytes. No older name looks like that.
Bytes next_name(ByteReader& names) {
  size_t length = names.u8();
  if (length >= 0x80) length = (length & 0x7f) | (size_t{names.u8()} << 7);
  return names.bytes(length);
}

bool starts_with_type(Bytes name, const KallsymsTokens& tokens) {
  if (name.empty() || name.size() > kMaxNameSize) return false;
  const std::string_view token = tokens.texts[std::to_integer<size_t>(name[0])];
  const int letter = token.empty() ? 0 : token[0] | 0x20;
  return (letter >= 'a' && letter <= 'z') || letter == '?';
}

// Markers follow the names and give the position of every Nth. N has been 256, a marker had 8 bytes
// before Linux 4.20, and other words may come first.
bool markers_follow(Bytes image, size_t end_of_names, std::span<const uint32_t> positions) {
  const auto match = [&](size_t start, size_t width, size_t spacing) {
    ByteReader markers = ByteReader(image).at(start);
    for (size_t name = 0; name < positions.size(); name += spacing) {
      if (markers.word(width) != positions[name]) return false;
    }
    return markers.ok();
  };
  for (size_t start = align_up(end_of_names, 4); start < end_of_names + 24; start += 4) {
    for (size_t spacing = 16; spacing < kMinSymbols; spacing *= 2) {
      if (match(start, 4, spacing) || match(start, 8, spacing)) return true;
    }
  }
  return false;
}

// Fills `positions` for as long as the bytes look like names.
bool are_names(Bytes image, size_t start, uint32_t count, const KallsymsTokens& tokens,
               std::vector<uint32_t>& positions) {
  const Bytes before_tokens = image.first(tokens.table);
  ByteReader names = ByteReader(before_tokens).at(start);
  positions.clear();
  while (positions.size() < count) {
    positions.push_back(static_cast<uint32_t>(names.position() - start));
    if (!starts_with_type(next_name(names), tokens)) return false;
  }
  return markers_follow(before_tokens, names.position(), positions);
}

std::vector<KallsymsAddresses> places_of_addresses(const KallsymsTables& tables, size_t count,
                                                   size_t word_size) {
  // Since Linux 6.4 the addresses follow the index.
  const size_t after = tables.tokens.index + kTokenIndexSize;
  std::vector<KallsymsAddresses> places{{after, align_up(after + (4 * count), word_size)}};
  // Until then they came first: whole addresses, or offsets and their base.
  if (const size_t size = count * word_size; size <= tables.count) {
    places.push_back({tables.count - size, std::nullopt});
  }
  if (const size_t size = align_up(4 * count, word_size) + word_size; size <= tables.count) {
    places.push_back({tables.count - size, tables.count - word_size});
  }
  return places;
}

std::vector<GuestSymbol> decode_names(Bytes image, const KallsymsTables& tables) {
  const uint32_t count = ByteReader(image).at(tables.count).u32();
  ByteReader names = ByteReader(image).at(tables.names);
  if (count > kMaxKernelSymbols || names.checked_count(count, 2) == 0) {
    fail("its kallsyms claims {} symbols", count);
  }
  std::vector<GuestSymbol> symbols;
  symbols.reserve(count);
  std::array<char, kMaxNameSize> text{};
  for (size_t total = 0; symbols.size() < count;) {
    const Bytes name = next_name(names);
    if (!starts_with_type(name, tables.tokens)) fail("a name in its kallsyms is garbled");
    size_t size = 0;
    for (const std::byte number : name) {
      const std::string_view token = tables.tokens.texts[std::to_integer<size_t>(number)];
      if (token.size() > text.size() - size) fail("a name in its kallsyms is too long");
      for (const char character : token) text[size++] = character;
    }
    total += size;
    if (total > kMaxTotalNameSize) fail("the names in its kallsyms are too long");
    symbols.push_back({{}, text[0], std::string(text.data() + 1, size - 1)});
  }
  return symbols;
}

enum class Encoding : uint8_t {
  Whole,
  FromItself,      // since Linux 7.0
  AbsolutePerCpu,  // x86-64 with SMP, until Linux 6.14
  FromBase,
};
// Encodings with a base come last: a word mistaken for a base could make any offsets look right.
constexpr std::array kEncodings{Encoding::Whole, Encoding::FromItself, Encoding::AbsolutePerCpu,
                                Encoding::FromBase};

bool decode_addresses(Bytes image, GuestVirtual image_address, size_t word_size,
                      const KallsymsAddresses& place, Encoding encoding,
                      std::span<GuestSymbol> symbols) {
  const uint64_t base = place.base ? ByteReader(image).at(*place.base).word(word_size) : 0;
  ByteReader array = ByteReader(image).at(place.array);
  const auto next = [&]() -> uint64_t {
    if (encoding == Encoding::Whole) return array.word(word_size);
    if (encoding == Encoding::FromBase) return base + array.u32();
    const uint64_t slot = image_address.value + array.position();
    const int64_t value = array.i32();
    const auto bits = static_cast<uint64_t>(value);
    if (encoding == Encoding::FromItself) return slot + bits;
    return value >= 0 ? bits : base - 1 - bits;
  };
  GuestVirtual previous;
  for (GuestSymbol& symbol : symbols) {
    symbol.address = GuestVirtual(word_size == 8 ? next() : next() & UINT32_MAX);
    if (symbol.address < std::exchange(previous, symbol.address)) return false;
  }
  return array.ok();
}

}  // namespace

// The offsets rise or fall in steps the size of a function. Those that count from their own slot
// step back by its size between two names for one address.
bool looks_like_offsets(Bytes sample) {
  constexpr int32_t kMaxStep = 1 << 20;
  bool rises = true;
  bool falls = true;
  bool uneven = false;
  int32_t last_step = 0;
  ByteReader offsets(sample);
  for (uint32_t last = offsets.u32(); !offsets.at_end();) {
    const uint32_t offset = offsets.u32();
    const auto step = static_cast<int32_t>(offset - last);
    rises &= step >= -4 && step < kMaxStep;
    falls &= step <= 0 && step > -kMaxStep;
    uneven |= last_step != 0 && step != last_step;
    last = offset;
    last_step = step;
  }
  return (rises || falls) && uneven;
}

std::optional<KallsymsTokens> KallsymsTokens::read(Bytes image, size_t table, size_t index) {
  KallsymsTokens tokens{table, index, {}};
  ByteReader offsets = ByteReader(image).at(index);
  ByteReader texts = ByteReader(image).at(table);
  texts = texts.take(std::min(texts.remaining(), kMaxTokenTableSize));
  for (std::string_view& text : tokens.texts) {
    if (offsets.u16() != texts.position()) return std::nullopt;
    text = texts.c_string();
  }
  if (!offsets.ok() || !texts.ok()) return std::nullopt;
  return tokens;
}

std::optional<KallsymsTokens> KallsymsTokens::read(Bytes image, size_t table) {
  return with_index_after(image, table, 0);
}

std::vector<size_t> KallsymsTokens::find(Bytes image) {
  const std::string_view text = as_text(image);
  std::vector<size_t> tables;
  size_t digits = text.find(kDigitTokens);
  for (size_t tried = 0; digits != std::string_view::npos && tried < kMaxDigitRunsTried; ++tried) {
    if (const auto tokens = with_index_after(image, digits, '0')) tables.push_back(tokens->table);
    digits = text.find(kDigitTokens, digits + 1);
  }
  return tables;
}

std::optional<KallsymsTables> KallsymsTables::around(Bytes image, const KallsymsTokens& tokens,
                                                     size_t word_size) {
  std::vector<uint32_t> positions;
  uint64_t probed = 0;
  for (size_t at = align_down(tokens.table, 4); at >= 4 && probed < kMaxProbedNames;) {
    at -= 4;
    ByteReader reader = ByteReader(image).at(at);
    const uint32_t count = reader.u32();
    if (count < kMinSymbols || count > kMaxKernelSymbols) continue;
    // No name is empty, so zeros are padding, or the upper half of a wide count.
    const size_t names = at + (reader.u32() == 0 ? 8 : 4);
    if (are_names(image, names, count, tokens, positions)) {
      KallsymsTables tables{tokens, at, names, {}};
      tables.addresses = places_of_addresses(tables, count, word_size);
      return tables;
    }
    probed += positions.size();
  }
  return std::nullopt;
}

std::vector<GuestSymbol> decode_kallsyms(Bytes image, GuestVirtual image_address, size_t word_size,
                                         const KallsymsTables& tables) {
  std::vector<GuestSymbol> symbols = decode_names(image, tables);
  const auto start = std::ranges::find(symbols, "_stext", &GuestSymbol::name);
  const auto end = std::ranges::find(symbols, "_etext", &GuestSymbol::name);
  if (start == symbols.end() || end == symbols.end()) fail("its kallsyms lacks _stext or _etext");

  for (const KallsymsAddresses& place : tables.addresses) {
    const GuestVirtual first_table = image_address + std::min(place.array, tables.count);
    for (const Encoding encoding : kEncodings) {
      if (decode_addresses(image, image_address, word_size, place, encoding, symbols) &&
          start->address < end->address && end->address <= first_table &&
          first_table - start->address < kMaxImageSize) {
        // As /proc/kallsyms does.
        std::erase_if(symbols, [](const GuestSymbol& symbol) { return symbol.name.empty(); });
        return symbols;
      }
    }
  }
  fail("the addresses in its kallsyms are in no known encoding");
}

}  // namespace kvmprof::guest
