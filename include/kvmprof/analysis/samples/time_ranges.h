#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::analysis {

// perf's --time.
class TimeRanges {
 public:
  TimeRanges() = default;
  explicit TimeRanges(perfdata::TimeSpan span) : spans_{span} {}
  // "START,STOP" in seconds, where either may be missing, and several such separated by spaces. Or
  // shares of the recording, separated by commas: "10%/2" is its second tenth, as is "10%-20%".
  // Throws UsageError.
  explicit TimeRanges(std::string_view text);

  const std::string& text() const { return text_; }
  // Both ends count. Fails for shares of a recording that does not say when it began and ended.
  std::vector<perfdata::TimeSpan> spans_in(const perfdata::Metadata& metadata) const;
  // The spans of `metadata`, on a clock that shows `lag` less, modulo 2^64.
  TimeRanges on_clock_behind(const perfdata::Metadata& metadata, uint64_t lag) const;

 private:
  std::string text_;
  std::vector<perfdata::TimeSpan> spans_;
  std::vector<std::pair<double, double>> shares_;  // from and to, in percent
};

// Nanoseconds, from "100ms" or "0.5s"; without a unit it is in nanoseconds. Throws UsageError.
uint64_t parse_time_quantum(std::string_view text);

// Seconds, to the microsecond or the nanosecond.
void print_time(uint64_t time, bool nanoseconds, TextBuffer& out, size_t seconds_width = 0);

}  // namespace kvmprof::analysis
