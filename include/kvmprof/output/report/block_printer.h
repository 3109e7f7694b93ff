#pragma once

#include "kvmprof/analysis/details/block_cycles.h"
#include "kvmprof/analysis/diff/difference.h"
#include "kvmprof/output/report/report_printer.h"

namespace kvmprof::output {

// `perf report --total-cycles`.
void print_blocks(const std::vector<analysis::BlockTable>& tables, const ReportSettings& settings,
                  resolve::SymbolStore& store, Output& out);

// `perf diff -c cycles`, for one event: how the average of each block has changed. `baseline` has
// the keys dso and symbol, and orders the functions.
void print_block_changes(const analysis::NamedTable& baseline, const analysis::BlockTable& before,
                         const analysis::BlockTable& after, bool quiet, Output& out);

}  // namespace kvmprof::output
