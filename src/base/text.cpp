#include "kvmprof/base/text.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>
#include <fmt/core.h>

namespace kvmprof::inline base {
namespace {

constexpr int kMaxCpus = 1 << 16;

// Debian builds Abseil with a string_view of its own, so each of its functions needs this bridge.
absl::string_view to_absl(std::string_view text) { return {text.data(), text.size()}; }
std::string_view from_absl(absl::string_view text) { return {text.data(), text.size()}; }

bool is_space(char c) { return absl::ascii_isspace(static_cast<unsigned char>(c)); }

// The length of the character that starts `text`, or 0 for a control character or bad UTF-8.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc0 || lead > 0xf4 || text.size() < length) return 0;
  uint32_t code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (static_cast<unsigned char>(next) & 0x3fU);
  }
  // Below these lie overlong encodings and, for two bytes, the C1 controls.
  constexpr std::array<uint32_t, 3> kLowest = {0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  const bool breaks_or_reorders_line = code == 0x61c || code == 0x200e || code == 0x200f ||
                                       (code >= 0x2028 && code <= 0x202e) ||
                                       (code >= 0x2066 && code <= 0x2069);
  const bool valid = code >= kLowest[length - 2] && code <= 0x10ffff && !surrogate &&
                     code != 0xfffe && code != 0xffff;
  return valid && !breaks_or_reorders_line ? length : 0;
}

}  // namespace

std::string_view trim(std::string_view text) {
  return from_absl(absl::StripAsciiWhitespace(to_absl(text)));
}

std::string lower_case(std::string_view text) { return absl::AsciiStrToLower(to_absl(text)); }

std::string hex_digits(Bytes bytes) { return absl::BytesToHexString(to_absl(as_text(bytes))); }

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  return part;
}

std::string_view take_word(std::string_view& text) {
  size_t start = 0;
  while (start < text.size() && is_space(text[start])) ++start;
  size_t end = start;
  while (end < text.size() && !is_space(text[end])) ++end;
  const std::string_view word = text.substr(start, end - start);
  text.remove_prefix(end);
  return word;
}

bool consume_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool consume_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (const auto part : absl::StrSplit(to_absl(text), separator, absl::SkipWhitespace())) {
    parts.push_back(trim(from_absl(part)));
  }
  return parts;
}

std::string_view field_of(std::string_view lines, std::string_view key) {
  while (!lines.empty()) {
    std::string_view line = take_until(lines, '\n');
    if (trim(take_until(line, ':')) == key) return trim(line);
  }
  return {};
}

std::optional<uint64_t> parse_hex(std::string_view text) {
  if (!consume_prefix(text, "0x")) consume_prefix(text, "0X");
  return parse_integer(text, 16);
}

std::optional<uint64_t> parse_number(std::string_view text) {
  return text.starts_with("0x") ? parse_hex(text) : parse_integer(text);
}

std::optional<double> parse_decimal(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) {
    return std::nullopt;
  }
  return value;
}

std::optional<uint64_t> parse_scaled(std::string_view text, uint64_t unit) {
  const std::string_view whole_digits = take_until(text, '.');
  const auto whole = whole_digits.empty() && !text.empty() ? 0 : parse_integer(whole_digits);
  uint64_t value = 0;
  if (!whole || __builtin_mul_overflow(*whole, unit, &value)) return std::nullopt;
  for (const char digit : text) {
    if (digit < '0' || digit > '9') return std::nullopt;
    unit /= 10;
    if (__builtin_add_overflow(value, unit * static_cast<uint64_t>(digit - '0'), &value)) {
      return std::nullopt;
    }
  }
  return value;
}

std::optional<uint64_t> parse_size(std::string_view text) {
  if (text.empty()) return std::nullopt;
  const size_t power = std::string_view("BKMG").find(static_cast<char>(std::toupper(text.back())));
  if (power == std::string_view::npos) return parse_integer(text);
  const auto count = parse_integer(text.substr(0, text.size() - 1));
  if (!count || *count > UINT64_MAX >> (10 * power)) return std::nullopt;
  return *count << (10 * power);
}

std::optional<std::vector<int>> parse_cpu_list(std::string_view text) {
  std::vector<bool> listed;
  for (std::string_view part : split(text, ',')) {
    const bool is_range = part.find('-') != std::string_view::npos;
    const auto first = parse_integer<size_t>(take_until(part, '-'));
    const auto last = is_range ? parse_integer<size_t>(part) : first;
    if (!first || !last || *first > *last || *last >= kMaxCpus) return std::nullopt;
    listed.resize(std::max(listed.size(), *last + 1));
    std::fill_n(listed.begin() + static_cast<ptrdiff_t>(*first), *last - *first + 1, true);
  }
  std::vector<int> cpus;
  for (size_t cpu = 0; cpu < listed.size(); ++cpu) {
    if (listed[cpu]) cpus.push_back(static_cast<int>(cpu));
  }
  if (cpus.empty()) return std::nullopt;
  return cpus;
}

bool matches_glob(const std::string& pattern, const std::string& text) {
  return fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

std::string printable(std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return c >= 0x20 && c < 0x7f; })) {
    return std::string(text);
  }
  std::string shown;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    if (length == 0) {
      shown += "\\x" + hex_digits(as_bytes(text.substr(0, 1)));
    } else {
      shown += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return shown;
}

std::string count_of(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string human_size(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGTPE";
  for (; size >= 1024; size /= 1024) prefixes.remove_prefix(1);
  return fmt::format("{:.1f} {}iB", size, prefixes[0]);
}

double percent(uint64_t part, uint64_t whole) {
  return whole == 0 ? 0 : 100.0 * static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace kvmprof::inline base
