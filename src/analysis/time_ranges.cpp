#include "kvmprof/analysis/time_ranges.h"

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof {
namespace {

constexpr uint64_t kSecond = 1'000'000'000;

TimeSpan parse_range(std::string_view text) {
  std::string_view stop = text;
  const std::string_view start = take_until(stop, ',');
  const auto first = start.empty() ? 0 : parse_scaled(start, kSecond);
  const auto last = stop.empty() ? UINT64_MAX : parse_scaled(stop, kSecond);
  if (!first || !last) fail_usage("'{}' is not START,STOP in seconds, such as 12.5,13", text);
  if (*last < *first) fail_usage("'{}' stops before it starts", text);
  return {*first, *last};
}

}  // namespace

std::vector<TimeSpan> parse_time_ranges(std::string_view text) {
  std::vector<TimeSpan> ranges;
  for (const std::string_view range : split(text, ' ')) ranges.push_back(parse_range(range));
  return ranges;
}

}  // namespace kvmprof
