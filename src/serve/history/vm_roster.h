#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/resolve/store/vm_lives.h"

#include "history/series_budget.h"

namespace kvmprof::serve {

// As a value of `vm`: the host without its work for any VM.
constexpr std::string_view kHostAlone = "[host]";

struct RosterVm {
  // Its name, or else its pid.
  std::string label() const { return name.empty() ? std::to_string(pid) : label_value(name); }
  // Asks /proc too, since the record of an exit can be lost.
  bool runs(const resolve::VmLives& lives) const;

  resolve::MachineId id{};
  int32_t pid = 0;
  std::string name;
  std::string uuid;
  std::string instance;         // no other running VM has it, and it stays while this one runs
  std::optional<uint64_t> end;  // when that was noticed
};

// The VMs that run, and those that ended within the history.
class VmRoster {
 public:
  explicit VmRoster(size_t max_series) : max_series_(max_series) {}

  // For each description of a VM, and each of its samples.
  void learn(const resolve::RecordedVm& vm);
  // Notices which VMs have ended, and gives each new one its instance.
  void take_roll(const resolve::VmLives& lives, uint64_t now);
  void forget_ended_before(uint64_t time);

  // In the order of their starts.
  const std::map<resolve::MachineId, RosterVm>& vms() const { return vms_; }
  // Those that a name, a uuid, a pid or "all" stands for. A pid stands for the last VM that had
  // it, and goes before a name, unless only the VM of that name runs.
  std::vector<const RosterVm*> called(std::string_view text) const;
  // The same as owners of samples, but also for kHostAlone. Nothing stands for all there are.
  std::vector<resolve::MachineId> owners_called(const std::optional<std::string>& text) const;
  // The most lasting of its uuid, name and pid that stands for no other VM which runs.
  std::string selector_of(const RosterVm& vm) const;

  SeriesBudget& series_of(resolve::MachineId owner) {
    return series_.try_emplace(owner, max_series_).first->second;
  }

 private:
  std::string free_instance_for(const RosterVm& vm) const;

  size_t max_series_;
  std::map<resolve::MachineId, RosterVm> vms_;
  std::map<resolve::MachineId, SeriesBudget> series_;
};

}  // namespace kvmprof::serve
