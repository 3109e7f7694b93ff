#pragma once

#include <string>
#include <vector>

#include "kvmprof/analysis/diff/difference.h"
#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof {

// A table of one event, with its rows as `report` names them but for addresses, pids and tids.
// Rows that differ only in those become one.
NamedTable name_rows(const Table& table, const SortKeys& keys, Session& session);

struct DifferenceLayout {
  SortKeys keys;
  SortKeys shown_keys;
  Computation computation;
  std::vector<std::string> legend;  // the sides' labels, if they are to be listed
  std::string separator;
  bool periods = false;
  bool formulas = false;
  bool quiet = false;
  bool colored = false;
};

// `perf diff`.
void print_differences(const std::vector<Difference>& differences, const DifferenceLayout& layout,
                       Output& out);

}  // namespace kvmprof
