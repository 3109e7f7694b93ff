#include "kvmprof/analysis/exits/durations.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

namespace kvmprof::analysis {
namespace {

// A bucket is a time's leading bits, below the number of bits that were dropped.
constexpr uint32_t kBitsKept = 7;
constexpr uint32_t kKeptMask = (1U << kBitsKept) - 1;

uint32_t bucket_of(uint64_t time) {
  const auto dropped = static_cast<uint32_t>(std::bit_width(time >> kBitsKept));
  return dropped << kBitsKept | static_cast<uint32_t>(time >> dropped);
}

uint64_t middle_of(uint32_t bucket) {
  const uint64_t width = uint64_t{1} << (bucket >> kBitsKept);
  return ((bucket & kKeptMask) * width) + (width / 2);
}

}  // namespace

void Durations::add(uint64_t time) {
  ++count_;
  total_ += time;
  shortest_ = std::min(shortest_, time);
  longest_ = std::max(longest_, time);
  ++buckets_[bucket_of(time)];
  // Welford's method, which subtracts no large sums.
  const auto value = static_cast<double>(time);
  const double deviation = value - running_mean_;
  running_mean_ += deviation / static_cast<double>(count_);
  squared_deviations_ += deviation * (value - running_mean_);
}

void Durations::add(const Durations& other) {
  if (other.count_ == 0) return;
  // Chan's method.
  const double deviation = other.running_mean_ - running_mean_;
  const double share =
      static_cast<double>(other.count_) / static_cast<double>(count_ + other.count_);
  squared_deviations_ +=
      other.squared_deviations_ + (deviation * deviation * static_cast<double>(count_) * share);
  running_mean_ += deviation * share;
  count_ += other.count_;
  total_ += other.total_;
  shortest_ = std::min(shortest_, other.shortest_);
  longest_ = std::max(longest_, other.longest_);
  for (const auto& [bucket, count] : other.buckets_) buckets_[bucket] += count;
}

double Durations::relative_error() const {
  if (count_ < 2 || total_ == 0) return 0;
  const auto count = static_cast<double>(count_);
  return 100 * std::sqrt(squared_deviations_ / (count - 1) / count) / running_mean_;
}

uint64_t Durations::percentile(unsigned percent) const {
  std::vector<std::pair<uint32_t, uint64_t>> rising(buckets_.begin(), buckets_.end());
  std::ranges::sort(rising);
  const uint64_t rank = ((count_ * percent) + 99) / 100;
  uint64_t seen = 0;
  for (const auto& [bucket, count] : rising) {
    seen += count;
    if (seen >= rank && rank < count_) return std::clamp(middle_of(bucket), shortest_, longest_);
  }
  return longest_;
}

}  // namespace kvmprof::analysis
