// The --json of the commands that read recordings.
#pragma once

#include <vector>

#include "kvmprof/output/report/difference_printer.h"
#include "kvmprof/output/report/exits_printer.h"
#include "kvmprof/output/report/report_plan.h"

namespace kvmprof::output {

void print_report_as_json(const std::vector<analysis::Table>& tables, const ReportPlan& plan,
                          analysis::Counted counted, resolve::SymbolStore& store, Output& out);

// The layout's legend names all sides. `values` has those of all lines.
void print_differences_as_json(const std::vector<analysis::Difference>& differences,
                               const analysis::RowValues& values, const DifferenceLayout& layout,
                               Output& out);

void print_exits_as_json(const analysis::ExitFigures& figures, analysis::ExitOrder order,
                         Output& out);

}  // namespace kvmprof::output
