#pragma once

#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof {

// Draws the call trees under a report's rows, as perf does.
class CallGraphPrinter {
 public:
  // `row_names_root` says that a tree's first call is the row's own function, and need not be
  // shown.
  CallGraphPrinter(const CallGraphSettings& settings, const Table& table, bool row_names_root,
                   bool colored, Symbolizer& symbolizer, Output& out);

  void print(const CallTree& tree, uint64_t row_period);

 private:
  void print_graph(const CallTree& tree, uint64_t row_period);
  void print_fork(const CallTree& fork, uint64_t whole, std::string& margin);
  void print_chains(const CallTree& tree);
  void print_value(const Counts& tally, uint64_t whole);
  void print_line(std::string_view margin, CallId call);
  void print_label(CallId call);

  const CallGraphSettings& settings_;
  const Table& table_;
  uint64_t total_period_;
  bool row_names_root_;
  bool colored_;
  Symbolizer& symbolizer_;
  Output& out_;
};

}  // namespace kvmprof
