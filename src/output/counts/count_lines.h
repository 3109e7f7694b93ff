// The line or lines of one count.
#pragma once

#include "kvmprof/output/counts/count_printer.h"

namespace kvmprof::output {

// Right-aligned, with the locale's decimal point.
std::string decimal_text(double value, size_t width, int decimals, const NumberMarks& marks);
// "  ( +-  1.25% )", or nothing for zero.
std::string deviation_text(double percent, const NumberMarks& marks);
size_t unit_width_of(const analysis::CountTable& table);

class CountLines {
 public:
  // Each line begins with `prefix`, which is in the layout's format.
  CountLines(const CountLayout& layout, const analysis::CountTable& table, std::string prefix,
             TextBuffer& out);

  // All rows of the table, in the order that suits its aggregation.
  void print_all();
  void print(const analysis::CountRow& row, const analysis::CountBlock& block);

 private:
  void print_by_event();
  void print_text(const analysis::CountRow& row, const analysis::CountBlock& block);
  void print_separated(const analysis::CountRow& row, const analysis::CountBlock& block);
  void print_json(const analysis::CountRow& row, const analysis::CountBlock& block);
  std::string text_label(const analysis::CountBlock& block, size_t sources) const;
  std::string separated_label(const analysis::CountBlock& block, size_t sources) const;
  std::string json_label(const analysis::CountBlock& block, size_t sources) const;

  const CountLayout& layout_;
  const analysis::CountTable& table_;
  std::string prefix_;
  TextBuffer& out_;
  size_t unit_width_;
};

}  // namespace kvmprof::output
