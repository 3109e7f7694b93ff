// From what the user chose for a table to the settings of each stage that makes it.
#pragma once

#include <optional>

#include "kvmprof/output/report/report_printer.h"

namespace kvmprof::output {

struct ReportPlan {
  analysis::HistogramSettings histogram;
  ReportSettings report;
};

struct TableChoices {
  // As an option or a key says. Throws UsageError if they contradict each other.
  analysis::Counted counted() const;
  bool needs_stacks() const;
  analysis::HistogramSettings::Grouping grouping(const perfdata::Metadata& metadata) const;
  analysis::ProfileSettings profile_settings() const;
  // `adds_vm` puts a VM column ahead of the default keys when there are guest samples.
  ReportPlan plan(const perfdata::Metadata& metadata, bool has_guest_samples, bool adds_vm) const;

  analysis::SortKeys default_keys;  // for a table of plain samples
  std::optional<analysis::SortKeys> sort;
  bool sort_adds = false;  // `sort` comes on top of the default keys
  std::string sort_text;
  std::optional<bool> branches;
  bool accesses = false;
  analysis::SortKeys fields;
  bool fields_add = true;  // `fields` come on top of the default columns
  bool sample_counts = false;
  bool periods = false;
  bool cpu_utilization = false;
  bool has_parent_pattern = false;
  std::optional<bool> children;
  std::optional<bool> group;
  std::optional<analysis::CallGraphSettings::Order> call_graph_order;  // else it follows `children`

  // What needs no planning is set in these.
  analysis::ProfileSettings profile;
  analysis::HistogramSettings histogram;
  ReportSettings report;
};

bool has_groups(const perfdata::Metadata& metadata);
bool has_stacks(const perfdata::Metadata& metadata);

}  // namespace kvmprof::output
