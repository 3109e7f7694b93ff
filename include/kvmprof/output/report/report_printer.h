#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/output/report/columns.h"

namespace kvmprof::output {

struct ReportSettings {
  ColumnSettings columns;
  analysis::CallGraphSettings call_graph;
  double percent_limit = 0;
  bool hierarchy = false;
  bool quiet = false;
  bool after_header = false;
  bool lends_stacks = false;                     // events without stacks show those of another
  std::optional<std::string> order_of_accesses;  // with it, the periods are weights
};

// "cycles", or "anon group { cycles, instructions }".
std::string name_events(const std::vector<size_t>& events, const perfdata::Metadata& metadata);
// "Samples: 4K of event 'cycles'".
std::string describe_samples(const analysis::Table& table, const perfdata::Metadata& metadata);

// The shares of the kinds of branches, if the recording tells them.
void print_branch_kinds(const analysis::BranchTally& tally, Output& out);

// Without the keys that the filter holds to one value, unless no dimension would be left.
analysis::SortKeys varying_keys(analysis::SortKeys keys, const analysis::FilterSettings& filter);

// `perf report --stdio`. A key that the filter holds to one value heads the report instead of
// taking a column.
void print_report(const std::vector<analysis::Table>& tables, ReportSettings settings,
                  const analysis::FilterSettings& filter, resolve::SymbolStore& store, Output& out);

}  // namespace kvmprof::output
