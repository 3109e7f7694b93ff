#include "kvmprof/analysis/exits/durations.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace kvmprof::analysis {
namespace {

// A bucket has the times with the same leading bits. Buckets rise with their times, without gaps.
constexpr unsigned kBitsKept = 7;
constexpr size_t kBucketsPerDoubling = size_t{1} << (kBitsKept - 1);
constexpr size_t kMostRecent = 1024;

uint16_t bucket_of(uint64_t time) {
  const auto dropped = static_cast<size_t>(std::bit_width(time >> kBitsKept));
  return static_cast<uint16_t>((dropped * kBucketsPerDoubling) + (time >> dropped));
}

uint64_t middle_of(size_t bucket) {
  const size_t dropped = std::max<size_t>(bucket / kBucketsPerDoubling, 1) - 1;
  const uint64_t width = uint64_t{1} << dropped;
  return ((bucket - (dropped * kBucketsPerDoubling)) * width) + (width / 2);
}

}  // namespace

void Durations::add(uint64_t time) {
  ++count_;
  total_ += time;
  shortest_ = std::min(shortest_, time);
  longest_ = std::max(longest_, time);
  recent_.push_back(bucket_of(time));
  if (recent_.size() >= kMostRecent) count_recent();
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
  recent_.insert(recent_.end(), other.recent_.begin(), other.recent_.end());
  if (other.counts_.empty() && recent_.size() < kMostRecent) return;
  count_recent();
  for (size_t bucket = other.first_bucket_; const uint64_t count : other.counts_)
    counts_[bucket++ - first_bucket_] += count;
}

// From the bucket of the shortest time to that of the longest.
std::vector<uint64_t> Durations::counts_with_recent() const {
  const size_t first = bucket_of(shortest_);
  std::vector<uint64_t> counts(bucket_of(longest_) + 1 - first);
  for (size_t bucket = first_bucket_; const uint64_t count : counts_)
    counts[bucket++ - first] = count;
  for (const uint16_t bucket : recent_) ++counts[bucket - first];
  return counts;
}

void Durations::count_recent() {
  counts_ = counts_with_recent();
  first_bucket_ = bucket_of(shortest_);
  recent_.clear();
}

double Durations::relative_error() const {
  if (count_ < 2 || total_ == 0) return 0;
  const auto count = static_cast<double>(count_);
  return 100 * std::sqrt(squared_deviations_ / (count - 1) / count) / running_mean_;
}

uint64_t Durations::percentile(unsigned percent) const {
  const uint64_t rank = ((count_ * percent) + 99) / 100;
  if (rank >= count_) return longest_;
  uint64_t seen = 0;
  for (size_t bucket = bucket_of(shortest_); const uint64_t count : counts_with_recent()) {
    seen += count;
    if (seen >= rank) return std::clamp(middle_of(bucket), shortest_, longest_);
    ++bucket;
  }
  return longest_;
}

}  // namespace kvmprof::analysis
