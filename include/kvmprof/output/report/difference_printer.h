#pragma once

#include <string>
#include <vector>

#include "kvmprof/analysis/diff/difference.h"

namespace kvmprof::output {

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
