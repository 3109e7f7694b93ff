#pragma once

#include "kvmprof/cli/command.h"
#include "kvmprof/output/report/report_plan.h"

namespace kvmprof::cli {

// The options that shape a table of samples.
class TableOptions {
 public:
  explicit TableOptions(std::string_view default_keys = "comm,dso,symbol");

  // Keys, columns and their look. A command that records has another use for -F.
  void declare_columns(Options& options, std::string_view fields_option = "-F,--fields");
  // -g as `report` means it.
  void declare_call_graphs(Options& options);
  // Groups, parents, time slices and listed samples.
  void declare_details(Options& options);
  void declare_group_order(Options& options);
  // What a report counts in the place of samples, and what it adds to them.
  void declare_counting(Options& options);
  void count_branches() { choices_.branches = true; }

  // Fails for options that contradict each other or the recording.
  void check(const perfdata::Metadata& metadata) const;
  // Names the option for a view that perf would have chosen by itself.
  void note_other_views(const perfdata::Metadata& metadata, Context& context) const;
  const output::TableChoices& choices() const { return choices_; }
  // With guest samples, plain `report` has a VM column, and `kvm report` has not.
  output::ReportPlan plan(const perfdata::Metadata& metadata, bool has_guest_samples,
                          const Context& context) const;

 private:
  std::string_view default_keys_;
  output::TableChoices choices_;
  bool sorts_by_member_ = false;
};

}  // namespace kvmprof::cli
