#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include <absl/container/flat_hash_map.h>

namespace kvmprof::serve {

// Each set of labels becomes a series in the system that scrapes it, and a guest can make up names
// without end. This admits so many for one machine, in whichever span of kMemory one looks at.
class SeriesBudget {
 public:
  static constexpr std::chrono::hours kMemory{24};
  // Half of the room is for series with so many samples in one profile. Otherwise the passing
  // programs of a boot would take it all.
  static constexpr uint64_t kSamplesOfBusySeries = 10;

  explicit SeriesBudget(size_t limit) : limit_(limit) {}

  size_t limit() const { return limit_; }
  bool admits(const std::string& series, uint64_t samples, uint64_t now);

 private:
  size_t limit_;
  absl::flat_hash_map<std::string, uint64_t> last_used_;
  uint64_t last_sweep_ = 0;
};

// Printable, and so valid UTF-8, and cut to a length that every scraper takes.
std::string label_value(std::string_view text);

}  // namespace kvmprof::serve
