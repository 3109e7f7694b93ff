#include "kvmprof/symbols/jit/jit_map.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include <absl/container/btree_map.h>

#include "kvmprof/base/address.h"
#include "kvmprof/base/text.h"

namespace kvmprof::symbols {
namespace {

// "START SIZE NAME", with the numbers in hexadecimal.
std::optional<Symbol> parse_entry(std::string_view line) {
  const std::optional<uint64_t> start = parse_hex(take_word(line));
  const std::optional<uint64_t> size = parse_hex(take_word(line));
  const std::string_view name = trim(line);
  if (!start || !size || name.empty()) return std::nullopt;
  return Symbol(range_of(*start, std::max<uint64_t>(*size, 1)), name);
}

// Goes from the newest entry to the oldest, and gives each the addresses that are still free.
void add_surviving_parts(std::span<const Symbol> entries, SymbolTableBuilder& builder) {
  absl::btree_map<uint64_t, uint64_t> start_by_end;  // the taken ranges, which never touch
  for (const Symbol& entry : std::views::reverse(entries)) {
    AddressRange merged{entry.start(), entry.end()};
    uint64_t free_from = entry.start();
    const auto claim_up_to = [&](uint64_t end) {
      if (free_from < end) builder.add(free_from, end - free_from, entry.name(), Binding::Global);
    };
    auto taken = start_by_end.lower_bound(entry.start());
    while (taken != start_by_end.end() && taken->second <= entry.end()) {
      const auto [end, start] = *taken;
      claim_up_to(start);
      free_from = end;
      merged = {std::min(merged.start, start), std::max(merged.end, end)};
      taken = start_by_end.erase(taken);
    }
    claim_up_to(entry.end());
    start_by_end.emplace_hint(taken, merged.end, merged.start);
  }
}

}  // namespace

std::string_view without_cut_line(std::string_view text, uint64_t offset) {
  constexpr uint64_t kSmallestBuffer = 1024;
  if ((offset + text.size()) % kSmallestBuffer != 0) return text;
  return text.substr(0, text.find_last_of("\r\n") + 1);
}

std::vector<Symbol> parse_jit_map(std::string_view text, uint64_t& skipped) {
  std::vector<Symbol> entries;
  consume_prefix(text, "\xef\xbb\xbf");  // a byte order mark
  // Among lines that end as usual, a carriage return may be part of a name.
  const char line_end = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  while (!text.empty()) {
    const std::string_view line = take_until(text, line_end);
    if (const std::optional<Symbol> entry = parse_entry(line)) {
      entries.push_back(*entry);
    } else if (!trim(line).empty()) {
      ++skipped;
    }
  }
  return entries;
}

SymbolTable table_of_jit_entries(std::span<const Symbol> entries,
                                 std::shared_ptr<const void> storage) {
  SymbolTableBuilder builder;
  builder.keep_alive(std::move(storage));
  add_surviving_parts(entries, builder);
  return std::move(builder).build();
}

}  // namespace kvmprof::symbols
