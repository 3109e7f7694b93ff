#include "kvmprof/output/report/report_plan.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "kvmprof/base/error.h"

namespace kvmprof::output {
namespace {

using analysis::CallGraphSettings;
using analysis::Counted;
using analysis::SortKeys;
namespace dimensions = analysis::dimensions;
namespace metrics = analysis::metrics;

constexpr std::string_view kBranchKeys = "comm,dso_from,symbol_from,symbol_to,cycles";
constexpr std::string_view kHistoryKeys = "srcline,symbol,dso";
constexpr std::string_view kAccessKeys =
    "local_weight,mem,sym,dso,symbol_daddr,dso_daddr,snoop,tlb,locked,blocked,local_ins_lat";

SortKeys default_keys_of(const TableChoices& choices) {
  const Counted counted = choices.counted();
  if (counted == Counted::Branches) return analysis::parse_sort_keys(kBranchKeys, {});
  if (choices.profile.branch_history) return analysis::parse_sort_keys(kHistoryKeys, {});
  return counted == Counted::Accesses ? analysis::parse_sort_keys(kAccessKeys, {})
                                      : choices.default_keys;
}

SortKeys chosen_keys(const TableChoices& choices, bool with_vm) {
  const bool has_defaults = choices.sort ? choices.sort_adds : choices.fields_add;
  SortKeys keys = has_defaults || (choices.sort && choices.sort->empty()) ? default_keys_of(choices)
                                                                          : SortKeys();
  if (choices.sort) add_keys(keys, *choices.sort);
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

Counted TableChoices::counted() const {
  const auto has_key_of = [&](Counted kind) {
    const auto is_of = [&](analysis::SortKey key) {
      return key.dimension && key.dimension->counted == kind;
    };
    return (sort && std::ranges::any_of(*sort, is_of)) || std::ranges::any_of(fields, is_of);
  };
  const bool has_branch_key = has_key_of(Counted::Branches);
  if (has_branch_key && (branches == false || profile.branch_history))
    fail_usage("the keys of branches go with neither --no-branch-stack nor --branch-history");
  const bool of_branches = has_branch_key || (branches == true && !profile.branch_history);
  const bool of_accesses = accesses || has_key_of(Counted::Accesses);
  if (of_branches && of_accesses)
    fail_usage("a table shows either branches (-b) or memory accesses (--mem-mode), not both");
  return of_branches ? Counted::Branches : of_accesses ? Counted::Accesses : Counted::Samples;
}

bool TableChoices::needs_stacks() const {
  if (counted() == Counted::Branches) return false;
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
  settings.counted = counted();
  settings.whole_paths = histogram.verbose;
  return settings;
}

// As in perf, a field that is no sort key sorts after those that are, and the other way round.
ReportPlan TableChoices::plan(const perfdata::Metadata& metadata, bool has_guest_samples,
                              bool adds_vm) const {
  ReportPlan plan{histogram, report};
  analysis::HistogramSettings& rows = plan.histogram;
  const SortKeys keys = chosen_keys(*this, has_guest_samples && adds_vm);
  const auto lacks_callers = [](analysis::SortKey key) {
    return key.dimension && key.dimension->lacks_callers;
  };
  const bool has_graphs =
      profile.branch_history || (has_stacks(metadata) && counted() != Counted::Branches);
  const bool counts_children = has_graphs && children.value_or(!profile.branch_history) &&
                               counted() == Counted::Samples &&
                               std::ranges::none_of(keys, lacks_callers);
  rows.children = counts_children && !rows.hierarchy;
  rows.call_graph.order = call_graph_order.value_or(
      counts_children ? CallGraphSettings::Order::Caller : CallGraphSettings::Order::Callee);
  if (!has_graphs) rows.call_graph.layout = CallGraphSettings::Layout::None;
  if (profile.branch_history) rows.call_graph.key = CallGraphSettings::Key::Address;
  rows.grouping = grouping(metadata);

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
  // perf names one more default key, which it shows on POWER alone.
  if (counted() == Counted::Accesses)
    plan.report.order_of_accesses =
        sort ? sort_text : fmt::format("{},local_p_stage_cyc", kAccessKeys);
  return plan;
}

}  // namespace kvmprof::output
