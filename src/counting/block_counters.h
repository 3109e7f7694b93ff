#pragma once

#include <vector>

#include "kvmprof/events/open/targets.h"

#include "count_plan.h"

namespace kvmprof::counting {

// The open counters whose sums are one block of the table. They open switched off.
class BlockCounters {
 public:
  BlockCounters(const CountPlan& plan, int id, std::string label);

  void attach_to_cpu(int cpu);
  // False, with errno set, when the thread is gone or refused.
  bool attach_to_thread(int tid, bool starts_on_exec = false);
  // With those that start meanwhile. Fails when none is left, or one may not be counted.
  void attach_to_threads(events::Targets targets, Diagnostics& diagnostics);

  // Takes a flag for each of the plan's groups.
  void switch_groups(const std::vector<bool>& on) const;
  analysis::CountBlock read();
  // Keeps the last counts.
  void close();

 private:
  struct OpenCounter {
    UniqueFd fd;
    size_t row = 0;
    std::optional<size_t> led_group;
    analysis::RawCount count;
  };

  bool attach(int tid, int cpu, bool starts_on_exec);
  size_t attach_once(const events::Targets& targets);

  const CountPlan& plan_;
  analysis::CountBlock closed_;  // without the counts of `counters_`
  std::vector<OpenCounter> counters_;
};

[[noreturn]] void fail_for_refused_thread(int tid);

}  // namespace kvmprof::counting
