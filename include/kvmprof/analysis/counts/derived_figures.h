// The figures that stand beside a count: rates, ratios and shares.
#pragma once

#include <string>
#include <vector>

#include "kvmprof/analysis/counts/count_table.h"

namespace kvmprof::analysis {

struct DerivedFigure {
  enum class Kind : uint8_t { Rate, Ratio, Share, FineShare };

  double value = 0;
  std::string unit;
  Kind kind = Kind::Rate;
};

// For a row of that block, which has its amounts. The formulas for events are those of perf 6.1.
std::vector<DerivedFigure> derive_figures(const CountRow& row, const CountBlock& block);

}  // namespace kvmprof::analysis
