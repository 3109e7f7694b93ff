#pragma once

#include <algorithm>
#include <vector>

#include "kvmprof/base/address.h"

namespace kvmprof::inline base {

template <typename T>
Range<T> intersection(Range<T> a, Range<T> b) {
  return {std::max(a.start, b.start), std::min(a.end, b.end)};
}

// Adds to ranges that are sorted by their starts, none of which starts later.
template <typename T>
void extend_ranges(std::vector<Range<T>>& ranges, Range<T> range) {
  if (range.empty()) return;
  if (ranges.empty() || ranges.back().end < range.start) return ranges.push_back(range);
  ranges.back().end = std::max(ranges.back().end, range.end);
}

// The same addresses, as few rising ranges.
template <typename T>
std::vector<Range<T>> united(std::vector<Range<T>> ranges) {
  std::ranges::sort(ranges, {}, &Range<T>::start);
  std::vector<Range<T>> result;
  for (const Range<T> range : ranges) extend_ranges(result, range);
  return result;
}

}  // namespace kvmprof::inline base
