#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "kvmprof/output/report/report_printer.h"

namespace kvmprof::output {

// Calls `visit` with each row that reaches the limit, and its call tree. The workers build the
// trees, for a few rows at a time.
void for_each_shown_row(const analysis::Table& table, std::span<const analysis::Row> rows,
                        const ReportSettings& settings, Workers& workers, const auto& visit) {
  constexpr size_t kRowsAtOnce = 256;
  const auto is_shown = [&](const analysis::Row& row) {
    return table.percent_of(row) >= settings.percent_limit;
  };
  // Each on cache lines of its own.
  struct alignas(64) Builder {
    analysis::CallTreeBuilder trees;
  };
  std::vector<Builder> builders(rows.empty() ? 0 : workers.count(),
                                {table.tree_builder(settings.call_graph)});
  while (!rows.empty()) {
    const std::span<const analysis::Row> some = rows.first(std::min(rows.size(), kRowsAtOnce));
    rows = rows.subspan(some.size());
    std::vector<analysis::CallTree> trees(some.size());
    workers.for_each(table.stacks.empty() ? 0 : some.size(), [&](size_t index, size_t worker) {
      if (is_shown(some[index]))
        trees[index] = table.call_tree(some[index], builders[worker].trees);
    });
    for (size_t index = 0; index < some.size(); ++index) {
      if (is_shown(some[index])) visit(some[index], trees[index]);
    }
  }
}

}  // namespace kvmprof::output
