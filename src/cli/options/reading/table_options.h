#pragma once

#include <optional>

#include "kvmprof/cli/command.h"
#include "kvmprof/output/report/report_printer.h"

#include "options/reading/call_graph_syntax.h"

namespace kvmprof::cli {

// For --percent-limit. Throws UsageError.
double percent_value(std::string_view text);

// The options that shape a table of samples, and what follows from them for each stage.
class TableOptions {
 public:
  struct Plan {
    analysis::HistogramSettings histogram;
    output::ReportSettings report;
  };

  TableOptions() = default;
  explicit TableOptions(std::string_view default_keys) : default_keys_(default_keys) {}

  // Keys, columns and their look. A command that records has another use for -F.
  void declare_columns(Options& options, std::string_view fields_option = "-F,--fields");
  // -g as `report` means it.
  void declare_call_graphs(Options& options);
  // Groups, parents, time slices and listed samples.
  void declare_details(Options& options);

  // Fails for options that contradict each other or the recording.
  void check(const perfdata::Metadata& metadata) const;
  bool needs_stacks() const;
  analysis::ProfileSettings profile_settings() const;
  // With guest samples, plain `report` has a VM column, and `kvm report` has not.
  Plan plan(const perfdata::Metadata& metadata, bool has_guest_samples,
            const Context& context) const;

 private:
  analysis::SortKeys default_keys() const { return analysis::parse_sort_keys(default_keys_, {}); }
  analysis::SortKeys sort_keys(bool with_vm) const;
  analysis::SortKeys figures(bool children, bool has_guest_samples) const;
  analysis::HistogramSettings::Grouping grouping(const perfdata::Metadata& metadata) const;

  std::string_view default_keys_ = "comm,dso,symbol";
  std::optional<analysis::SortKeys> sort_;
  bool sort_adds_ = false;
  analysis::SortKeys fields_;
  bool fields_add_ = true;
  bool sample_counts_ = false;
  bool periods_ = false;
  bool cpu_utilization_ = false;
  std::optional<bool> children_;
  CallGraphChoice call_graph_;
  std::optional<bool> group_;
  std::optional<size_t> group_sort_index_;
  bool parent_chosen_ = false;
  analysis::ProfileSettings profile_;
  analysis::HistogramSettings histogram_;
  output::ReportSettings report_;
};

}  // namespace kvmprof::cli
