// Prometheus' text format, version 0.0.4.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace kvmprof::serve {

constexpr std::string_view kExpositionType = "text/plain; version=0.0.4; charset=utf-8";

// A counter if its name ends in "_total", else a gauge. Both texts are literals.
struct MetricFamily {
  std::string_view name;
  std::string_view help;
};

class SeriesLabels {
 public:
  // `value` is valid UTF-8.
  SeriesLabels with(std::string_view key, std::string_view value) const;
  std::string text() const { return pairs_.empty() ? "" : "{" + pairs_ + "}"; }

 private:
  std::string pairs_;
};

// Takes series in any order, and keeps those of a family together, as the format demands.
class Exposition {
 public:
  void add(const MetricFamily& family, const SeriesLabels& labels, uint64_t value);
  void add_seconds(const MetricFamily& family, const SeriesLabels& labels, uint64_t nanoseconds);
  std::string text() const;

 private:
  void add_line(const MetricFamily& family, const SeriesLabels& labels, std::string_view value);

  std::map<std::string_view, std::string> families_;
};

}  // namespace kvmprof::serve
