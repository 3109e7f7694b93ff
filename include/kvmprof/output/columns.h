#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kvmprof/analysis/histogram.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof {

struct Column {
  enum class Alignment : uint8_t { Left, Right };

  std::string heading;
  size_t width = 0;
  Alignment alignment = Alignment::Left;
  bool ragged = false;  // as the last column, it is not padded
  std::function<void(const Row&, TextBuffer&)> print;
};

struct ColumnSettings {
  SortKeys keys;
  bool children = false;
  bool sample_counts = false;
};

// perf's columns for a table, each as wide as its widest cell.
std::vector<Column> make_columns(const Table& table, const ColumnSettings& settings,
                                 Session& session);

void print_cells(const Row& row, const std::vector<Column>& columns, TextBuffer& out);

// A node of a call graph: its name, or else its address.
void print_call(const Call& call, CallGraphSettings::Key key, Symbolizer& symbolizer,
                TextBuffer& out);

}  // namespace kvmprof
