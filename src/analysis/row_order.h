#pragma once

#include "kvmprof/analysis/histogram.h"

namespace kvmprof {

// The heaviest first, and equal ones by their keys.
void sort_rows(std::vector<Row>& rows, const HistogramSettings& settings, Symbolizer& symbolizer);

}  // namespace kvmprof
