#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "kvmprof/analysis/table/histogram.h"

namespace kvmprof::output {

struct Column {
  // Metrics are aligned right, and dimensions left.
  void print_heading(TextBuffer& out) const {
    key.is_metric() ? out.right(heading, width) : out.left(heading, width);
  }

  analysis::SortKey key;
  std::string heading;
  size_t width = 0;
  std::function<void(const analysis::Row&, TextBuffer&)> print;
};

struct ColumnSettings {
  analysis::SortKeys columns;
  std::vector<size_t> widths;  // by column; one that is missing or zero fits its cells
  std::string separator;       // if any, figures are not aligned
  analysis::CellStyle style;
  bool colored = false;
};

// perf's columns for a table, each as wide as its widest cell.
std::vector<Column> make_columns(const analysis::Table& table, const ColumnSettings& settings,
                                 resolve::SymbolStore& store);

// The comment above a table: the headings, and without a separator a row of dots below them.
void print_headings(const auto& columns, std::string_view separator, TextBuffer& out) {
  for (const auto& column : columns) {
    out.put(&column == &columns.front() ? "# " : separator.empty() ? "  " : separator);
    column.print_heading(out);
  }
  if (!separator.empty()) return out.put('\n');
  for (const auto& column : columns) {
    out.put(&column == &columns.front() ? "\n# " : "  ");
    out.repeat('.', column.width);
  }
  out.put("\n#\n");
}

// Without a separator, two spaces go before each.
void print_cells(const analysis::Row& row, std::span<const Column> columns, TextBuffer& out,
                 std::string_view separator = {});

// A node of a call graph: its name, or else its address.
void print_call(const analysis::Call& call, analysis::CallGraphSettings::Key key,
                resolve::Symbolizer& symbolizer, TextBuffer& out);

// The figure at a branch of a call graph.
void print_call_value(const analysis::Counts& counts, uint64_t whole,
                      analysis::CallGraphSettings::Value value, TextBuffer& out);

}  // namespace kvmprof::output
