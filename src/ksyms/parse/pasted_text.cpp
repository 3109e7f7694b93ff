#include "parse/pasted_text.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <string_view>

#include "kvmprof/base/bytes.h"

namespace kvmprof::ksyms {
namespace {

constexpr uint16_t kByteOrderMark = 0xfeff;

std::optional<std::endian> utf16_order(std::string_view text) {
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    ByteReader reader(as_bytes(text), order);
    const uint16_t first = reader.u16();
    const uint16_t second = reader.u16();
    const auto is_ascii = [](uint16_t unit) { return unit > 0 && unit < 0x80; };
    if (first == kByteOrderMark || (is_ascii(first) && is_ascii(second))) return order;
  }
  return std::nullopt;
}

// The names of kernel symbols and modules are ASCII, so the rest need not survive.
std::string narrowed(ByteReader reader) {
  std::string text;
  text.reserve(reader.remaining() / 2);
  while (reader.remaining() >= 2) {
    const uint16_t unit = reader.u16();
    if (unit != kByteOrderMark) text += unit < 0x80 ? static_cast<char>(unit) : '?';
  }
  return text;
}

}  // namespace

std::string plain_text(std::string text) {
  constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
  if (const auto order = utf16_order(text)) text = narrowed(ByteReader(as_bytes(text), *order));
  if (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  if (text.find('\n') >= text.size() - 1) std::ranges::replace(text, '\r', '\n');
  return text;
}

}  // namespace kvmprof::ksyms
