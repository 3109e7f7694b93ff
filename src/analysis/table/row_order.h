#pragma once

#include "kvmprof/analysis/table/histogram.h"

namespace kvmprof {

// Sorts the rows, and with a hierarchy nests them first.
void arrange_rows(std::vector<Row>& rows, const HistogramSettings& settings,
                  Symbolizer& symbolizer);

}  // namespace kvmprof
