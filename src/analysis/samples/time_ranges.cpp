#include "kvmprof/analysis/samples/time_ranges.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
namespace {

constexpr uint64_t kSecond = 1'000'000'000;

perfdata::TimeSpan parse_range(std::string_view text) {
  std::string_view stop = text;
  const std::string_view start = take_until(stop, ',');
  const auto first = start.empty() ? 0 : parse_scaled(start, kSecond);
  const auto last = stop.empty() ? UINT64_MAX : parse_scaled(stop, kSecond);
  if (!first || !last) fail_usage("'{}' is not START,STOP in seconds, such as 12.5,13", text);
  if (*last < *first) fail_usage("'{}' stops before it starts", text);
  return {*first, *last};
}

std::pair<double, double> parse_share(std::string_view text) {
  std::string_view rest = text;
  const auto first = parse_decimal(take_until(rest, '%'));
  std::optional<std::pair<double, double>> share;
  if (first && consume_prefix(rest, "-")) {
    const auto second = consume_suffix(rest, "%") ? parse_decimal(rest) : std::nullopt;
    if (second) share = {*first, *second};
  } else if (first && (rest.empty() ? text.ends_with('%') : consume_prefix(rest, "/"))) {
    const auto slice =
        text.find('/') == std::string_view::npos ? 1U : parse_integer<uint32_t>(rest).value_or(0);
    if (slice > 0) share = {*first * (slice - 1), *first * slice};
  }
  if (!share || share->first < 0 || share->first >= share->second || share->second > 100 + 1e-9) {
    fail_usage(
        "'{}' is no share of the recording; choose from 10%, 10%/2 (the second tenth) and 10%-30%",
        text);
  }
  return *share;
}

}  // namespace

TimeRanges::TimeRanges(std::string_view text) : text_(text) {
  if (text.find('%') == std::string_view::npos) {
    for (const std::string_view range : split(text, ' ')) spans_.push_back(parse_range(range));
  } else {
    for (const std::string_view share : split(text, ',')) shares_.push_back(parse_share(share));
  }
}

std::vector<perfdata::TimeSpan> TimeRanges::spans_in(const perfdata::Metadata& metadata) const {
  if (shares_.empty()) return spans_;
  if (!metadata.sample_times) {
    fail(
        "--time: this recording does not say when it began and ended; give seconds, not "
        "percentages");
  }
  const perfdata::TimeSpan whole = *metadata.sample_times;
  const auto time_at = [&](double share) {
    const auto length = static_cast<long double>(whole.last - whole.first);
    return whole.first + static_cast<uint64_t>(std::round(length * std::min(share, 100.0) / 100));
  };
  std::vector<perfdata::TimeSpan> spans;
  spans.reserve(shares_.size());
  for (const auto& [from, to] : shares_) {
    // Neighbours must not share a sample.
    spans.push_back({time_at(from), time_at(to) == whole.last ? whole.last : time_at(to) - 1});
  }
  return spans;
}

TimeRanges TimeRanges::on_clock_behind(const perfdata::Metadata& metadata, uint64_t lag) const {
  const auto shifted = [lag](uint64_t time) {
    const bool is_ahead = static_cast<int64_t>(lag) < 0;
    return is_ahead ? time + std::min(-lag, UINT64_MAX - time) : time - std::min(lag, time);
  };
  TimeRanges ranges;
  ranges.text_ = text_;
  for (const auto [first, last] : spans_in(metadata))
    ranges.spans_.push_back({shifted(first), shifted(last)});
  return ranges;
}

uint64_t parse_time_quantum(std::string_view text) {
  constexpr auto kUnits = std::to_array<std::pair<std::string_view, uint64_t>>(
      {{"ns", 1}, {"us", 1'000}, {"ms", 1'000'000}, {"s", kSecond}, {"", 1}});
  std::string_view number = trim(text);
  const auto* const unit = std::ranges::find_if(
      kUnits, [&](const auto& known) { return consume_suffix(number, known.first); });
  const uint64_t quantum = parse_scaled(trim(number), unit->second).value_or(0);
  if (quantum == 0)
    fail_usage("'{}' is not a time above zero in s, ms, us or ns, such as 0.5s", text);
  return quantum;
}

void print_time(uint64_t time, bool nanoseconds, TextBuffer& out, size_t seconds_width) {
  out.decimal(time / kSecond, seconds_width);
  out.put('.');
  nanoseconds ? out.decimal(time % kSecond, 9, '0') : out.decimal(time % kSecond / 1000, 6, '0');
}

}  // namespace kvmprof::analysis
