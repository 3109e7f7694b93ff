#include "dwarf/range_index.h"

#include <algorithm>
#include <queue>
#include <utility>

namespace kvmprof::symbols {

RangeIndex::RangeIndex(std::vector<Entry> entries) {
  std::ranges::sort(entries, {}, [](const Entry& entry) { return entry.range.start; });
  // The value and the end of each range that has begun.
  std::priority_queue<std::pair<uint64_t, uint64_t>> begun;
  auto next = entries.begin();
  while (next != entries.end() || !begun.empty()) {
    const uint64_t address = std::min(next != entries.end() ? next->range.start : UINT64_MAX,
                                      begun.empty() ? UINT64_MAX : begun.top().second);
    for (; next != entries.end() && next->range.start == address; ++next) {
      begun.emplace(next->value, next->range.end);
    }
    while (!begun.empty() && begun.top().second <= address) begun.pop();
    const uint64_t value = begun.empty() ? kGap : begun.top().first;
    if (pieces_.empty() || pieces_.back().value != value) pieces_.push_back({address, value});
  }
  pieces_.shrink_to_fit();
}

std::optional<uint64_t> RangeIndex::find(uint64_t address) const {
  const auto after = std::ranges::upper_bound(pieces_, address, {}, &Piece::start);
  if (after == pieces_.begin() || (after - 1)->value == kGap) return std::nullopt;
  return (after - 1)->value;
}

}  // namespace kvmprof::symbols
