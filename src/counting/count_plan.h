// From the options to the counters that open, and the rows that show them.
#pragma once

#include <vector>

#include "kvmprof/counting/count_settings.h"
#include "kvmprof/events/syntax/event_syntax.h"

namespace kvmprof::counting {

struct PlannedCounter {
  events::ChosenEvent event;
  size_t row = 0;
};

// The kernel counts all of these or none. The first is the leader.
struct CounterGroup {
  std::vector<PlannedCounter> members;
  std::vector<int> cpus;  // empty for all
  UniqueFd cgroup;
};

struct CountPlan {
  std::vector<CounterGroup> groups;
  std::vector<analysis::CountRow> rows;
  bool on_whole_cpus = false;
  // Closing the last user of a tracepoint waits for an RCU grace period, which no run should.
  std::vector<UniqueFd> tracepoint_users;
};

CountPlan plan_counts(const CountSettings& settings, Diagnostics& diagnostics,
                      const events::KernelFolders& folders = {});

// Tries each group. One that the machine cannot count leaves the plan, and its rows say so.
// Fails when this user may not count it, even in user space alone.
void fit_counts_to_machine(CountPlan& plan, const CountSettings& settings,
                           Diagnostics& diagnostics);

}  // namespace kvmprof::counting
