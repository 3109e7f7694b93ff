#pragma once

#include <cstdint>
#include <vector>

namespace kvmprof::analysis {

// Statistics of any number of nanosecond times, in bounded memory.
class Durations {
 public:
  void add(uint64_t time);
  // As if each of its times had been added.
  void add(const Durations& other);

  uint64_t count() const { return count_; }
  uint64_t total() const { return total_; }
  uint64_t shortest() const { return shortest_; }
  uint64_t longest() const { return longest_; }
  double mean() const { return static_cast<double>(total_) / static_cast<double>(count_); }
  // The standard error of the mean, as a percentage of the mean.
  double relative_error() const;
  // The shortest time that so many percent do not exceed, to within 1 part in 128.
  uint64_t percentile(unsigned percent) const;

 private:
  std::vector<uint64_t> counts_with_recent() const;
  void count_recent();

  uint64_t count_ = 0;
  uint64_t total_ = 0;
  uint64_t shortest_ = UINT64_MAX;
  uint64_t longest_ = 0;
  double running_mean_ = 0;
  double squared_deviations_ = 0;
  // A table may have a row for each of many addresses, and their counts would not stay in the CPU's
  // cache. So the buckets of times are first listed, and counted when there are many.
  std::vector<uint16_t> recent_;
  std::vector<uint64_t> counts_;  // by bucket, from the first on
  uint16_t first_bucket_ = 0;
};

}  // namespace kvmprof::analysis
