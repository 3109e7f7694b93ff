#include "kvmprof/analysis/table/sort_keys.h"

#include <algorithm>

#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/base/choices.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

#include "table/origin_keys.h"

namespace kvmprof::analysis {
namespace {

constexpr auto kMetrics = std::to_array<Metric>({
    {"overhead", "Overhead", [](const Share& share) { return share.self.period; }},
    {"overhead_sys", "sys", [](const Share& share) { return share.kernel; }},
    {"overhead_us", "usr", [](const Share& share) { return share.user; }},
    {"overhead_guest_sys", "guest sys", [](const Share& share) { return share.guest_kernel; }},
    {"overhead_guest_us", "guest usr", [](const Share& share) { return share.guest_user; }},
    {"overhead_children", "Children", [](const Share& share) { return share.with_children; }},
    {"sample", "Samples", [](const Share& share) { return share.self.samples; }, true},
    {"period", "Period", [](const Share& share) { return share.self.period; }, true},
});

consteval const Metric& metric_named(std::string_view name) {
  return *std::ranges::find(kMetrics, name, &Metric::name);
}

// A whole name wins, and then the first that starts so.
std::optional<SortKey> find_key(std::string_view text) {
  if (const Dimension* const label = dimension_of_label(text)) return *label;
  for (const size_t length : {std::string_view::npos, text.size()}) {
    std::optional<SortKey> yielding;
    for (const Dimension& dimension : dimensions::all()) {
      if (dimension.name.substr(0, length) != text) continue;
      if (!dimension.yields_abbreviations) return dimension;
      yielding = dimension;
    }
    for (const Metric& metric : kMetrics) {
      if (metric.name.substr(0, length) == text) return metric;
    }
    if (yielding) return yielding;
  }
  return std::nullopt;
}

SortKey sort_key(std::string_view name) {
  const std::optional<SortKey> key = find_key(name);
  if (!key) refuse_choice(name, sort_key_names());
  return *key;
}

SortKey diff_key(std::string_view name) {
  const std::optional<SortKey> key = find_key(name);
  if (!key || key->is_metric() || key->dimension->in_diff == Dimension::InDiff::Refused) {
    fail_usage("cannot compare by '{}'; the keys are: {}", printable(name),
               join(diff_key_names(), ", "));
  }
  return key->dimension->in_diff == Dimension::InDiff::AsComm ? dimensions::kComm : *key;
}

SortKeys parse_keys(std::string_view text, const SortKeys& defaults,
                    SortKey (*key_of)(std::string_view)) {
  SortKeys keys = consume_prefix(text, "+") ? defaults : SortKeys();
  for (const std::string_view name : split(text, ',')) add_keys(keys, {key_of(name)});
  return keys.empty() ? defaults : keys;
}

}  // namespace

namespace metrics {
constinit const Metric& kOverhead = metric_named("overhead");
constinit const Metric& kChildren = metric_named("overhead_children");
constinit const Metric& kKernel = metric_named("overhead_sys");
constinit const Metric& kUser = metric_named("overhead_us");
constinit const Metric& kGuestKernel = metric_named("overhead_guest_sys");
constinit const Metric& kGuestUser = metric_named("overhead_guest_us");
constinit const Metric& kSamples = metric_named("sample");
constinit const Metric& kPeriod = metric_named("period");
}  // namespace metrics

bool has(const SortKeys& keys, SortKey key) { return std::ranges::count(keys, key) > 0; }

void add_keys(SortKeys& keys, const SortKeys& more) {
  for (const SortKey key : more) {
    if (!has(keys, key)) keys.push_back(key);
  }
}

std::vector<std::string_view> sort_key_names() {
  std::vector<std::string_view> names = choice_names(dimensions::all());
  for (const Metric& metric : kMetrics) names.push_back(metric.name);
  return names;
}

std::vector<std::string_view> diff_key_names() {
  std::vector<std::string_view> names;
  for (const Dimension& dimension : dimensions::all()) {
    if (dimension.in_diff == Dimension::InDiff::Compared) names.push_back(dimension.name);
  }
  return names;
}

SortKeys parse_sort_keys(std::string_view text, const SortKeys& defaults) {
  return parse_keys(text, defaults, sort_key);
}

SortKeys parse_diff_keys(std::string_view text, const SortKeys& defaults) {
  return parse_keys(text, defaults, diff_key);
}

}  // namespace kvmprof::analysis
