#include "script/group_metrics.h"

#include <linux/perf_event.h>

#include <fmt/core.h>

#include "kvmprof/analysis/counts/derived_figures.h"

namespace kvmprof::output {
namespace {

std::string metric_text(const analysis::DerivedFigure& figure) {
  using enum analysis::DerivedFigure::Kind;
  const bool is_coarse = figure.kind == Ratio || figure.kind == Share;
  return fmt::format("{:{}.{}f}{} {}", figure.value, is_coarse ? 7 : 8, is_coarse ? 2 : 3,
                     figure.kind == Ratio       ? " "
                     : figure.kind == Share     ? "%"
                     : figure.kind == FineShare ? " %"
                                                : "",
                     figure.unit);
}

}  // namespace

std::vector<std::string> GroupMetrics::add(const resolve::ResolvedSample& sample) {
  const perfdata::Event& event = metadata_.events[sample.event];
  if (!event.attr.samples(PERF_SAMPLE_READ)) return {};
  const size_t members = metadata_.events[event.leader].group_size;
  const std::pair reading(sample.fields.tid, sample.fields.time);
  if (std::exchange(reading_, reading) != reading || counts_.rows.size() >= members)
    counts_.rows.clear();
  counts_.rows.push_back({.attr = event.attr,
                          .raw = {.value = sample.period, .enabled = 1, .running = 1},
                          .amount = static_cast<double>(sample.period)});
  if (sample.event + 1 != event.leader + members) return {};

  std::vector<std::string> texts;
  for (const analysis::CountRow& row : counts_.rows) {
    for (const analysis::DerivedFigure& figure : analysis::derive_figures(row, counts_))
      texts.push_back(metric_text(figure));
  }
  counts_.rows.clear();
  return texts;
}

}  // namespace kvmprof::output
