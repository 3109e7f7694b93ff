#include "kernel/kallsyms_tables.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kvmprof/base/error.h"

#include "memory/scratch_bytes.h"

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
// Of the names between two markers.
constexpr size_t kLeastSpacing = 16;
constexpr size_t kMostSpacing = 256;
constexpr size_t kMostBetweenMarkers = kMostSpacing * (kMaxNameSize + 2);

uint32_t word_at(Bytes image, size_t position) { return ByteReader(image).at(position).u32(); }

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
inline Bytes next_name(ByteReader& names) {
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
    for (size_t spacing = kLeastSpacing; spacing <= kMostSpacing; spacing *= 2) {
      if (match(start, 4, spacing) || match(start, 8, spacing)) return true;
    }
  }
  return false;
}

// Fills `positions` for as long as the bytes look like names. Reading from any place soon falls
// into step with the true names, so the first few must lead to one of the `second_markers`.
bool are_names(Bytes image, size_t start, uint32_t count, const KallsymsTokens& tokens,
               const std::vector<bool>& second_markers, std::vector<uint32_t>& positions) {
  const Bytes before_tokens = image.first(tokens.table);
  ByteReader names = ByteReader(before_tokens).at(start);
  const auto read_up_to = [&](size_t total) {
    for (size_t name = positions.size(); name < total; ++name) {
      positions.push_back(static_cast<uint32_t>(names.position() - start));
      if (!starts_with_type(next_name(names), tokens)) return false;
    }
    return true;
  };
  positions.clear();
  for (size_t spacing = kLeastSpacing; spacing <= kMostSpacing; spacing *= 2) {
    if (!read_up_to(spacing + 1)) return false;
    if (!second_markers[positions.back()]) continue;
    return read_up_to(count) && markers_follow(before_tokens, names.position(), positions);
  }
  return false;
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

// Expands names, one behind the other.
class NameExpander {
 public:
  NameExpander(const KallsymsTokens& tokens, size_t size_of_names)
      : tokens_(tokens), room_(room_for(tokens, size_of_names)) {
    for (size_t number = 0; const std::string_view text : tokens.texts) {
      text.copy(short_tokens_[number++].data(), kShortToken);
    }
  }

  std::string_view texts() const { return as_text(room_.bytes().first(size_)); }

  // `name` has at most kMaxNameSize tokens.
  void add(Bytes name) {
    std::byte* const start = room_.bytes().data() + size_;
    size_t size = 0;
    for (const std::byte number : name) {
      const std::string_view& token = tokens_.texts[std::to_integer<size_t>(number)];
      if (token.size() <= kShortToken) [[likely]] {
        std::memcpy(start + size, &short_tokens_[std::to_integer<size_t>(number)], kShortToken);
      } else if (size + token.size() <= kMaxNameSize) {
        std::memcpy(start + size, token.data(), token.size());
      } else {
        fail("a name in its kallsyms is too long");
      }
      size += token.size();
    }
    if (size > kMaxNameSize) fail("a name in its kallsyms is too long");
    size_ += size;
    if (size_ > kMaxTotalNameSize) fail("the names in its kallsyms are too long");
  }

 private:
  // Such a token is copied with its padding, which takes no loop.
  static constexpr size_t kShortToken = 16;

  // A name is judged after it was written. Pages that stay unused cost nothing.
  static size_t room_for(const KallsymsTokens& tokens, size_t size_of_names) {
    const size_t longest = std::ranges::max(tokens.texts, {}, &std::string_view::size).size();
    return std::min(size_of_names * longest, kMaxTotalNameSize) +
           (kMaxNameSize * (kShortToken + 1));
  }

  const KallsymsTokens& tokens_;
  std::array<std::array<char, kShortToken>, 256> short_tokens_{};
  ScratchBytes room_;
  size_t size_ = 0;
};

// Leaves the addresses zero.
PackedSymbols::Columns decode_names(Bytes image, const KallsymsTables& tables,
                                    NameExpander& expander) {
  const uint32_t count = ByteReader(image).at(tables.count).u32();
  ByteReader names = ByteReader(image).at(tables.names);
  if (count > kMaxKernelSymbols || names.checked_count(count, 2) == 0) {
    fail("its kallsyms claims {} symbols", count);
  }
  PackedSymbols::Columns columns{.addresses = std::vector<GuestVirtual>(count)};
  columns.starts.resize(count + 1);
  for (uint32_t& end : std::span(columns.starts).subspan(1)) {
    const Bytes name = next_name(names);
    if (!starts_with_type(name, tables.tokens)) fail("a name in its kallsyms is garbled");
    expander.add(name);
    end = static_cast<uint32_t>(expander.texts().size());
  }
  columns.texts = expander.texts();
  return columns;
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
                      std::span<GuestVirtual> addresses) {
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
  for (GuestVirtual& address : addresses) {
    address = GuestVirtual(word_size == 8 ? next() : next() & UINT32_MAX);
    if (address < std::exchange(previous, address)) return false;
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
  // The first marker is zero, and all lie behind the names.
  std::vector<bool> second_markers(kMostBetweenMarkers + 1);
  uint64_t probed = 0;
  for (size_t at = align_down(tokens.table, 4); at >= 4;) {
    at -= 4;
    const uint32_t count = word_at(image, at);
    if (count > kMaxKernelSymbols) [[likely]] {
      continue;
    }
    const uint32_t next = ByteReader(image).at(at + 4).u32();
    if (count == 0 && next <= kMostBetweenMarkers) second_markers[next] = true;
    if (count < kMinSymbols) continue;
    // No name is empty, so zeros are padding, or the upper half of a wide count.
    const size_t names = at + (next == 0 ? 8 : 4);
    if (are_names(image, names, count, tokens, second_markers, positions)) {
      KallsymsTables tables{tokens, at, names, {}};
      tables.addresses = places_of_addresses(tables, count, word_size);
      return tables;
    }
    probed += positions.size();
    if (probed >= kMaxProbedNames) break;
  }
  return std::nullopt;
}

KallsymsTables KallsymsTables::in_copy_with(const KallsymsTokens& moved, size_t symbols,
                                            size_t word_size) const {
  const size_t shift = moved.table - tokens.table;
  KallsymsTables tables{moved, count + shift, names + shift, {}};
  tables.addresses = places_of_addresses(tables, symbols, word_size);
  return tables;
}

size_t KallsymsTables::reach_of_names(Bytes image, const KallsymsTokens& tokens) {
  constexpr size_t kLeastMarkers = 32;
  size_t markers = 0;
  uint32_t last = 0;
  uint32_t later = 0;
  for (size_t at = align_down(tokens.table, 4); at >= 4;) {
    at -= 4;
    const uint32_t word = word_at(image, at);
    if (word >= later || later - word > kMostBetweenMarkers) [[likely]] {
      markers = 0;
      last = word;
    } else if (++markers >= kLeastMarkers && word == 0) {
      return tokens.table - at + last;
    }
    later = word;
  }
  return 0;
}

PackedSymbols decode_kallsyms(Bytes image, GuestVirtual image_address, size_t word_size,
                              const KallsymsTables& tables) {
  NameExpander expander(tables.tokens, ByteReader(image).at(tables.names).remaining());
  PackedSymbols::Columns symbols = decode_names(image, tables, expander);
  const std::optional<size_t> stext = symbols.find("_stext");
  const std::optional<size_t> etext = symbols.find("_etext");
  if (!stext || !etext) fail("its kallsyms lacks _stext or _etext");
  const GuestVirtual& start = symbols.addresses[*stext];
  const GuestVirtual& end = symbols.addresses[*etext];

  for (const KallsymsAddresses& place : tables.addresses) {
    const GuestVirtual first_table = image_address + std::min(place.array, tables.count);
    for (const Encoding encoding : kEncodings) {
      if (decode_addresses(image, image_address, word_size, place, encoding, symbols.addresses) &&
          start < end && end <= first_table && first_table - start < kMaxImageSize) {
        return PackedSymbols(symbols);
      }
    }
  }
  fail("the addresses in its kallsyms are in no known encoding");
}

}  // namespace kvmprof::guest
