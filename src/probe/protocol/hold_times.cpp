#include <algorithm>
#include <cmath>
#include <numeric>

#include "kvmprof/probe/protocol/probe_shared_memory.h"

namespace kvmprof::probe {

void HoldTimes::add(std::chrono::nanoseconds hold) {
  const auto length = static_cast<uint64_t>(std::max<int64_t>(hold.count(), 1));
  ++buckets_[static_cast<size_t>(std::log2(length) * kStepsPerDoubling)];
  total_ += length;
  uint64_t longest = longest_;
  while (length > longest && !longest_.compare_exchange_weak(longest, length)) continue;
}

uint64_t HoldTimes::count() const {
  return std::accumulate(buckets_.begin(), buckets_.end(), uint64_t{0});
}

std::chrono::nanoseconds HoldTimes::median() const {
  const uint64_t half = (count() + 1) / 2;
  size_t bucket = 0;
  for (uint64_t seen = buckets_[0]; seen < half; seen += buckets_[bucket]) ++bucket;
  const double middle = std::exp2((static_cast<double>(bucket) + 0.5) / kStepsPerDoubling);
  return std::min(std::chrono::nanoseconds(std::llround(middle)), longest());
}

}  // namespace kvmprof::probe
