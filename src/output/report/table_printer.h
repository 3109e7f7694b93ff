#pragma once

#include "kvmprof/output/report/report_printer.h"

#include "report/call_graph_printer.h"

namespace kvmprof::output {

// The headings and rows of one table, flat or as a hierarchy, with what stands under each row.
class TablePrinter {
 public:
  TablePrinter(const analysis::Table& table, const ReportSettings& settings, bool row_names_root,
               resolve::SymbolStore& store, Output& out);

  void print();

 private:
  void print_headings();
  void print_hierarchy_headings();
  void print_rows(std::span<const analysis::Row> rows, size_t level);
  void print_row(const analysis::Row& row, const analysis::CallTree& tree, size_t level);
  bool is_shown(const analysis::Row& row) const;
  void print_samples(const analysis::Row& row);
  size_t hierarchy_indent() const;

  const analysis::Table& table_;
  const ReportSettings& settings_;
  std::vector<Column> columns_;
  std::vector<Column> levels_;  // in a hierarchy the keys, and then `columns_` has only figures
  CallGraphPrinter graphs_;
  Workers& workers_;
  Output& out_;
};

}  // namespace kvmprof::output
