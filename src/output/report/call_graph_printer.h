#pragma once

#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::output {

// Draws the call trees under a report's rows, as perf does.
class CallGraphPrinter {
 public:
  // `row_names_root` says that a tree's first call is the row's own function, and need not be
  // shown.
  CallGraphPrinter(const analysis::CallGraphSettings& settings, const analysis::Table& table,
                   bool row_names_root, bool colored, resolve::Symbolizer& symbolizer, Output& out);

  void print(const analysis::CallTree& tree, uint64_t row_period);

 private:
  void print_graph(const analysis::CallTree& tree, uint64_t row_period);
  void print_fork(const analysis::CallTree& fork, uint64_t whole, std::string& margin);
  void print_chains(const analysis::CallTree& tree);
  void print_value(const analysis::Counts& counts, uint64_t whole);
  void print_line(std::string_view margin, analysis::CallId call);
  void print_label(analysis::CallId call);

  const analysis::CallGraphSettings& settings_;
  const analysis::Table& table_;
  uint64_t total_period_;
  bool row_names_root_;
  bool colored_;
  resolve::Symbolizer& symbolizer_;
  Output& out_;
};

}  // namespace kvmprof::output
