// What the `exits` commands have in common.
#pragma once

#include <memory>

#include "kvmprof/analysis/exits/merged_exits.h"
#include "kvmprof/cli/command.h"
#include "kvmprof/output/report/exits_printer.h"
#include "kvmprof/record/record_settings.h"
#include "kvmprof/resolve/sample_resolver.h"

#include "options/reading/chosen_inputs.h"
#include "options/reading/reading_options.h"

namespace kvmprof::cli {

// Which exits to show, and how.
struct ExitTableOptions {
  void declare(Options& options);
  // Refuses what does not go together, and sets up the resolver for the keys.
  void complete(const Context& context, resolve::ResolverSettings& resolver);
  // For the heading of perf's table.
  void name_targets(const std::vector<int>& pids, const VmSelectors& vms);

  analysis::ExitSettings exits;
  output::ExitReportSettings report;
  std::optional<bool> lists_takers;
};

using ExitsVisitor = std::function<void(const analysis::ExitProfile&, resolve::SymbolStore&)>;
// Shows `visit` the profile of the whole recording.
void read_exits(const ReadingOptions& reading, const analysis::ExitSettings& settings,
                Context& context, const ExitsVisitor& visit);
// For several inputs, each of which is profiled on its own.
std::unique_ptr<analysis::MergedExits> merge_exits(const ChosenInputs& inputs,
                                                   const ReadingOptions& reading,
                                                   const analysis::ExitSettings& settings,
                                                   Context& context);

void declare_exit_recording(Options& options, record::RecordSettings& settings);
// Adds the events. To hold vCPUs, set `guest_tasks`, or first put an event into the settings, with
// its rate and stacks as terms so that the tracepoints do not get them.
void complete_exit_recording(record::RecordSettings& settings, const Context& context);
// Appends the tracepoints to `list`, which is one of the settings' own, and sets what they need.
void add_exit_events(record::RecordSettings& settings, std::vector<std::string>& list,
                     const Context& context);

}  // namespace kvmprof::cli
