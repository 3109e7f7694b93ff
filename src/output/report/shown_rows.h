#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "kvmprof/output/report/report_printer.h"

namespace kvmprof::output {

// Goes through the rows of a table that reach the limit. The workers build their call trees, for a
// few rows at a time.
class ShownRows {
 public:
  ShownRows(const analysis::Table& table, const ReportSettings& settings,
            resolve::SymbolStore& store)
      : table_(table),
        percent_limit_(settings.percent_limit),
        store_(store),
        builders_(store.workers().count(), {table.tree_builder(settings.call_graph)}) {}

  // `visit` gets each row and its tree, and may call this for the rows below.
  void for_each(std::span<const analysis::Row> rows, const auto& visit) {
    constexpr size_t kRowsAtOnce = 256;
    while (!rows.empty()) {
      std::vector<analysis::CallTree> trees(std::min(rows.size(), kRowsAtOnce));
      const auto build = [&](size_t index, size_t worker) {
        if (is_shown(rows[index]))
          trees[index] = table_.call_tree(rows[index], builders_[worker].trees);
      };
      store_.workers().for_each(table_.stacks.empty() ? 0 : trees.size(), build);
      for (const analysis::CallTree& tree : trees) {
        analysis::prefetch_code(rows, store_.symbolizer());
        if (is_shown(rows.front())) visit(rows.front(), tree);
        rows = rows.subspan(1);
      }
    }
  }

 private:
  // On cache lines of its own.
  struct alignas(64) Builder {
    analysis::CallTreeBuilder trees;
  };

  bool is_shown(const analysis::Row& row) const { return table_.percent_of(row) >= percent_limit_; }

  const analysis::Table& table_;
  double percent_limit_;
  resolve::SymbolStore& store_;
  std::vector<Builder> builders_;  // by worker
};

}  // namespace kvmprof::output
