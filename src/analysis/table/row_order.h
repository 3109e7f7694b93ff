#pragma once

#include "kvmprof/analysis/table/histogram.h"

namespace kvmprof::analysis {

// Sorts the rows, and with a hierarchy nests them first.
void arrange_rows(std::vector<Row>& rows, const HistogramSettings& settings,
                  resolve::Symbolizer& symbolizer);

}  // namespace kvmprof::analysis
