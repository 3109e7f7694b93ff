#pragma once

#include <vector>

#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/output/report/columns.h"

namespace kvmprof {

struct ReportSettings {
  ColumnSettings columns;
  CallGraphSettings call_graph;
  double percent_limit = 0;
  bool hierarchy = false;
  bool quiet = false;
  bool after_header = false;
};

// "Samples: 4K of event 'cycles'".
std::string describe_samples(const Table& table, const Metadata& metadata);

// Those that take a column, which a key that the filter holds to one value does not.
SortKeys varying_keys(SortKeys keys, const FilterSettings& filter);

// `perf report --stdio`. A key that the filter holds to one value heads the report instead of
// taking a column.
void print_report(const std::vector<Table>& tables, ReportSettings settings,
                  const FilterSettings& filter, Session& session, Output& out);

}  // namespace kvmprof
