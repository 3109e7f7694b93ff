#include "metrics/exposition.h"

#include <fmt/core.h>

namespace kvmprof::serve {

SeriesLabels SeriesLabels::with(std::string_view key, std::string_view value) const {
  SeriesLabels more = *this;
  more.pairs_ += fmt::format("{}{}=\"", pairs_.empty() ? "" : ",", key);
  for (const char c : value) {
    if (c == '\\' || c == '"' || c == '\n') more.pairs_ += '\\';
    more.pairs_ += c == '\n' ? 'n' : c;
  }
  more.pairs_ += '"';
  return more;
}

void Exposition::add(const MetricFamily& family, const SeriesLabels& labels, uint64_t value) {
  add_line(family, labels, std::to_string(value));
}

void Exposition::add_seconds(const MetricFamily& family, const SeriesLabels& labels,
                             uint64_t nanoseconds) {
  constexpr uint64_t kSecond = 1'000'000'000;
  add_line(family, labels, fmt::format("{}.{:09}", nanoseconds / kSecond, nanoseconds % kSecond));
}

void Exposition::add_line(const MetricFamily& family, const SeriesLabels& labels,
                          std::string_view value) {
  std::string& lines = families_[family.name];
  if (lines.empty()) {
    lines = fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", family.name, family.help,
                        family.name.ends_with("_total") ? "counter" : "gauge");
  }
  lines += fmt::format("{}{} {}\n", family.name, labels.text(), value);
}

std::string Exposition::text() const {
  std::string text;
  for (const auto& [name, lines] : families_) text += lines;
  return text;
}

}  // namespace kvmprof::serve
