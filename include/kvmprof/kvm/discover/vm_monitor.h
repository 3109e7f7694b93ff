#pragma once

#include <chrono>
#include <map>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/vm_name.h"
#include "kvmprof/kvm/discover/vm.h"

namespace kvmprof::kvm {

bool is_among(const Vm& vm, const VmSelectors& names);

// The VMs that the values of --vm stand for now. With `may_wait`, "all" may be none yet.
std::vector<Vm> find_target_vms(const VmSelectors& names, bool may_wait, Diagnostics& diagnostics);
// The same for a run without end, in which a name may stand for no VM yet, or for several.
std::vector<Vm> find_awaited_vms(const VmSelectors& names, Diagnostics& diagnostics);

// Notices which of the wanted VMs come and go while recording. All is learnt from /proc.
class VmMonitor {
 public:
  struct VmChanges {
    std::vector<int> ended;
    std::vector<Vm> started;
    std::vector<int> helpers;  // kernel threads; may repeat those that were there before
  };

  VmMonitor(VmSelectors names, const std::vector<Vm>& running);

  // May be called at any rate: most calls do nothing.
  VmChanges poll();
  bool sees_any_vm() const { return !running_.empty(); }

 private:
  using Clock = std::chrono::steady_clock;

  // A process may become a VM at any age, but the young are the likeliest to.
  struct Candidate {
    Clock::time_point first_seen;
    Clock::time_point next_poll;
  };

  bool classify_kthread(int pid);
  void examine(int pid, Candidate& candidate, VmChanges& changes);

  VmSelectors names_;
  std::vector<Vm> running_;
  std::map<int, Candidate> processes_;
  bool saw_new_helper_ = false;
  Clock::time_point next_poll_;
};

}  // namespace kvmprof::kvm
