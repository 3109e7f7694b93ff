#pragma once

#include <string>
#include <vector>

#include "kvmprof/output/report/report_printer.h"

#include "browser/outline.h"

namespace kvmprof::tui {

// Lays out a table's rows and call trees as the nodes of an outline, which refer to it.
class TableOutline {
 public:
  // With a `filter`, only rows whose symbol contains it are shown; any key, if there is no symbol.
  TableOutline(const analysis::Table& table, output::ReportSettings settings, std::string filter,
               resolve::SymbolStore& store);

  std::string heading() const;
  OutlineNode::Nodes make_nodes() const { return make_row_nodes(table_.rows, 0); }
  // All that pass the filter; of a hierarchy, its lowest rows.
  std::vector<const analysis::Row*> selected_rows() const;

 private:
  class RowNode;
  class CallNode;

  OutlineNode::Nodes make_row_nodes(std::span<const analysis::Row> rows, size_t level) const;
  void gather_selected(std::span<const analysis::Row> rows,
                       std::vector<const analysis::Row*>& selected) const;
  std::span<const output::Column> columns_after_figures(size_t level) const;
  bool passes_filter(const analysis::Row& row) const;
  std::string label_of(analysis::CallId call) const;
  std::string figure_of(const analysis::Counts& counts, uint64_t whole) const;

  const analysis::Table& table_;
  output::ReportSettings settings_;
  std::string filter_;
  resolve::Symbolizer& symbolizer_;
  std::vector<output::Column> figures_;  // those that lead a line
  std::vector<output::Column> others_;   // in a hierarchy, one for each level
  bool has_symbols_;
};

}  // namespace kvmprof::tui
