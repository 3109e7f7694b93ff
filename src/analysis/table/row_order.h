#pragma once

#include "kvmprof/analysis/table/histogram.h"

namespace kvmprof::analysis {

// Sorts the rows, and with a hierarchy nests them first.
void arrange_rows(Table& table, const HistogramSettings& settings, resolve::SymbolStore& store);

}  // namespace kvmprof::analysis
