#include "kvmprof/output/report/report_plan.h"

#include <linux/perf_event.h>

#include <algorithm>

namespace kvmprof::output {
namespace {

using analysis::CallGraphSettings;
using analysis::SortKeys;
namespace dimensions = analysis::dimensions;
namespace metrics = analysis::metrics;

SortKeys chosen_keys(const TableChoices& choices, bool with_vm) {
  SortKeys keys = choices.sort.value_or(choices.fields_add ? choices.default_keys : SortKeys());
  const bool has_defaults = choices.sort ? choices.sort_adds : choices.fields_add;
  if (with_vm && has_defaults && !has(keys, dimensions::kVm))
    keys.insert(keys.begin(), dimensions::kVm);
  if (choices.has_parent_pattern) add_keys(keys, {dimensions::kParent});
  add_keys(keys, choices.fields);
  return keys;
}

SortKeys default_metrics(const TableChoices& choices, bool has_guest_samples) {
  SortKeys keys = {metrics::kChildren, metrics::kOverhead};
  if (choices.cpu_utilization) add_keys(keys, {metrics::kKernel, metrics::kUser});
  if (choices.cpu_utilization && has_guest_samples)
    add_keys(keys, {metrics::kGuestKernel, metrics::kGuestUser});
  if (choices.sample_counts) add_keys(keys, {metrics::kSamples});
  if (choices.periods) add_keys(keys, {metrics::kPeriod});
  return keys;
}

}  // namespace

bool has_groups(const perfdata::Metadata& metadata) {
  return std::ranges::any_of(metadata.events,
                             [](const perfdata::Event& event) { return event.group_size > 1; });
}

bool has_stacks(const perfdata::Metadata& metadata) {
  return std::ranges::any_of(metadata.events, [](const perfdata::Event& event) {
    return event.attr.samples(PERF_SAMPLE_CALLCHAIN);
  });
}

bool TableChoices::needs_stacks() const {
  return histogram.call_graph.layout != CallGraphSettings::Layout::None ||
         children.value_or(true) || has(chosen_keys(*this, false), dimensions::kParent);
}

analysis::HistogramSettings::Grouping TableChoices::grouping(
    const perfdata::Metadata& metadata) const {
  using enum analysis::HistogramSettings::Grouping;
  if (group == false) return None;
  return group && !has_groups(metadata) ? All : AsRecorded;
}

analysis::ProfileSettings TableChoices::profile_settings() const {
  analysis::ProfileSettings settings = profile;
  settings.keys = chosen_keys(*this, false);
  return settings;
}

// As in perf, a field that is no sort key sorts after those that are, and the other way round.
ReportPlan TableChoices::plan(const perfdata::Metadata& metadata, bool has_guest_samples,
                              bool adds_vm) const {
  ReportPlan plan{histogram, report};
  analysis::HistogramSettings& rows = plan.histogram;
  const bool counts_children = has_stacks(metadata) && children.value_or(true);
  rows.children = counts_children && !rows.hierarchy;
  rows.call_graph.order = call_graph_order.value_or(
      counts_children ? CallGraphSettings::Order::Caller : CallGraphSettings::Order::Callee);
  if (!has_stacks(metadata)) rows.call_graph.layout = CallGraphSettings::Layout::None;
  rows.grouping = grouping(metadata);

  const SortKeys keys = chosen_keys(*this, has_guest_samples && adds_vm);
  rows.keys = keys;
  std::erase_if(rows.keys, [](analysis::SortKey key) { return key.is_metric(); });
  if (fields_add && !has(keys, metrics::kOverhead))
    rows.order = {metrics::kChildren, metrics::kOverhead};
  add_keys(rows.order, keys);

  SortKeys& columns = plan.report.columns.columns;
  if (fields_add) columns = default_metrics(*this, has_guest_samples);
  add_keys(columns, fields);
  add_keys(columns, keys);
  if (!rows.children) {
    std::erase(columns, metrics::kChildren);
    std::erase(rows.order, metrics::kChildren);
  }
  if (columns.empty()) columns = {metrics::kOverhead};
  plan.report.columns.style.verbose = rows.verbose;
  plan.report.hierarchy = rows.hierarchy;
  plan.report.call_graph = rows.call_graph;
  return plan;
}

}  // namespace kvmprof::output
