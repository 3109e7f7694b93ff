#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/strings/str_join.h>

#include "kvmprof/base/bytes.h"

namespace kvmprof::inline base {

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
std::string hex_digits(Bytes bytes);

// Each removes what it returns from `text`, along with the separator.
std::string_view take_until(std::string_view& text, char separator);
std::string_view take_word(std::string_view& text);

bool consume_prefix(std::string_view& text, std::string_view prefix);
bool consume_suffix(std::string_view& text, std::string_view suffix);

// The trimmed, non-empty parts.
std::vector<std::string_view> split(std::string_view text, char separator);

// The trimmed value of the line "KEY: VALUE", as in /proc/PID/status. Empty when there is none.
std::string_view field_of(std::string_view lines, std::string_view key);

template <typename Strings>
std::string join(const Strings& parts, std::string_view separator) {
  return absl::StrJoin(parts, {separator.data(), separator.size()},
                       [](std::string* text, const auto& part) { *text += part; });
}

// All of `text` must be the number.
template <typename T = uint64_t>
std::optional<T> parse_integer(std::string_view text, int base = 10) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// With or without "0x".
std::optional<uint64_t> parse_hex(std::string_view text);
// Decimal, or hexadecimal after "0x".
std::optional<uint64_t> parse_number(std::string_view text);
std::optional<double> parse_decimal(std::string_view text);
// "12.5" in units of `unit`, exactly, without a detour through floating point.
std::optional<uint64_t> parse_scaled(std::string_view text, uint64_t unit);
// Bytes, with an optional B, K, M or G.
std::optional<uint64_t> parse_size(std::string_view text);
// "0-3,8" as in sysfs: sorted and without repeats.
std::optional<std::vector<int>> parse_cpu_list(std::string_view text);

bool matches_glob(const std::string& pattern, const std::string& text);

// Shows control characters and bytes that are not UTF-8 as \xNN, so that a name from a recording
// or a guest can neither split a line nor drive the terminal.
std::string printable(std::string_view text);

// "1 sample", "2 samples".
std::string count_of(uint64_t count, std::string_view noun);
std::string human_size(uint64_t bytes);
double percent(uint64_t part, uint64_t whole);

}  // namespace kvmprof::inline base
