// Counts in the three layouts of perf 6.1's stat.
#pragma once

#include <optional>
#include <string>

#include "kvmprof/analysis/counts/count_table.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::output {

struct NumberMarks {
  // What LC_NUMERIC and its kin in the environment say.
  static NumberMarks of_users_locale();

  std::string thousands;
  std::string point = ".";
};

struct CountLayout {
  enum class Format : uint8_t { Text, Separated, Json };

  Format format = Format::Text;
  std::string separator;
  NumberMarks marks;  // for Text
  analysis::Aggregation aggregation = analysis::Aggregation::Whole;
  std::string subject;             // such as "'make all'" or "process id '12'"
  bool only_busy_threads = false;  // and those by falling count
  bool lists_runs = false;
  bool shows_raw_counts = false;
  bool clears_screen = false;  // before each interval
  bool marks_summary = true;   // in Separated, where intervals have their time
};

class CountPrinter {
 public:
  CountPrinter(CountLayout layout, TextBuffer& out) : layout_(std::move(layout)), out_(out) {}

  // `time` is the end of the interval, in nanoseconds from the start.
  void print_interval(const analysis::CountTable& table, uint64_t time);
  void print_total(const analysis::CountTable& table);

 private:
  void print_interval_heading(const analysis::CountTable& table);
  void print_heading(std::string_view subject, size_t runs);
  void print_vm_blocks(const analysis::CountTable& table);
  void print_raw_counts(const analysis::CountTable& table);
  void print_footer(const analysis::CountTable& table);
  void print_runs(const analysis::CountTable& table);

  CountLayout layout_;
  TextBuffer& out_;
  size_t intervals_ = 0;
};

}  // namespace kvmprof::output
