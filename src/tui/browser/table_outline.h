#pragma once

#include <string>
#include <vector>

#include "kvmprof/output/report/report_printer.h"

#include "browser/outline.h"

namespace kvmprof {

// Lays out a table's rows and call trees as the nodes of an outline, which refer to it.
class TableOutline {
 public:
  // With a `filter`, only rows whose symbol contains it are shown; any key, if there is no symbol.
  TableOutline(const Table& table, ReportSettings settings, std::string filter, Session& session);

  std::string heading() const;
  OutlineNode::Nodes make_nodes() const { return make_row_nodes(table_.rows, 0); }
  // All that pass the filter; of a hierarchy, its lowest rows.
  std::vector<const Row*> selected_rows() const;

 private:
  class RowNode;
  class CallNode;

  OutlineNode::Nodes make_row_nodes(std::span<const Row> rows, size_t level) const;
  void gather_selected(std::span<const Row> rows, std::vector<const Row*>& selected) const;
  std::span<const Column> columns_after_figures(size_t level) const;
  bool passes_filter(const Row& row) const;
  double share_of(const Row& row) const;
  std::string label_of(CallId call) const;
  std::string figure_of(const Counts& tally, uint64_t whole) const;

  const Table& table_;
  ReportSettings settings_;
  std::string filter_;
  Symbolizer& symbolizer_;
  std::vector<Column> figures_;  // those that lead a line
  std::vector<Column> others_;   // in a hierarchy, one for each level
  bool has_symbols_;
};

}  // namespace kvmprof
