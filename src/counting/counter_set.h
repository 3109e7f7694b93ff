#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "kvmprof/kvm/discover/vm_monitor.h"

#include "block_counters.h"
#include "vm_tally.h"

namespace kvmprof::counting {

// All that one run counts. Time elapses only while some event is switched on.
class CounterSet {
 public:
  // Opens everything switched off.
  CounterSet(const CountPlan& plan, const CountSettings& settings, std::optional<int> command_pid,
             Diagnostics& diagnostics);

  // For a command's own counters, which wait for its exec, this starts only the clock.
  void start();
  // The groups that have an event of that name, or all for no name. False if there is none.
  bool switch_events(std::string_view name, bool on);

  // Takes in VMs that have started, and closes the counters of those that have ended.
  void follow_vms();
  // Whether there were threads or named VMs to count, and none is left.
  bool targets_have_ended() const;
  // Since the start. Blocks are only ever added at the end.
  analysis::CountTable read(std::optional<analysis::CountTable::CommandTimes> command_times = {});

 private:
  struct Place {
    BlockCounters counters;
    std::optional<VmTally> tally;
    int pid = 0;         // of a VM that runs
    uint64_t start = 0;  // `elapsed_` when it came and went
    std::optional<uint64_t> end;
  };

  Place& add_place(int id, std::string label);
  void attach_to_targets(std::optional<int> command_pid);
  void attach_to_each_thread(const events::Targets& targets);
  void attach_to_vm(const kvm::Vm& vm, const std::vector<int>& helpers);
  void attach_to_new_helpers(const std::map<int, std::vector<int>>& helpers);
  void advance_clock();
  void advance_tallies();

  const CountPlan& plan_;
  const CountSettings& settings_;
  Diagnostics& diagnostics_;
  std::deque<Place> places_;
  std::vector<bool> groups_on_;
  bool waits_for_exec_ = false;
  bool is_counting_ = false;
  uint64_t elapsed_ = 0;
  uint64_t last_time_ = 0;
  uint64_t last_tally_time_ = 0;
  kvm::KvmStatisticsReader kvm_statistics_;
  std::optional<kvm::VmMonitor> vm_monitor_;
};

}  // namespace kvmprof::counting
