#pragma once

#include <string>
#include <vector>

#include "kvmprof/analysis/diff/difference.h"
#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::output {

// A table of one event, with its rows as `report` names them but for addresses, pids and tids.
// Rows that differ only in those become one.
analysis::NamedTable name_rows(const analysis::Table& table, const analysis::SortKeys& keys,
                               resolve::SymbolStore& store);

struct DifferenceLayout {
  analysis::SortKeys keys;
  analysis::SortKeys shown_keys;
  analysis::Computation computation;
  std::vector<std::string> legend;  // the sides' labels, if they are to be listed
  std::string separator;
  bool periods = false;
  bool formulas = false;
  bool quiet = false;
  bool colored = false;
};

// `perf diff`.
void print_differences(const std::vector<analysis::Difference>& differences,
                       const DifferenceLayout& layout, Output& out);

}  // namespace kvmprof::output
