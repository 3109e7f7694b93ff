#pragma once

#include <map>
#include <tuple>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/analysis/x86/kvm_events.h"
#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/interner.h"
#include "kvmprof/resolve/store/vm_lives.h"

namespace kvmprof::analysis {

// Names what an access reaches: by the guest's own resource trees, by what KVM emulates on every
// PC, or else by its number.
class DeviceNames {
 public:
  void learn(const resolve::RecordedVm& vm, const perfdata::GuestResources& resources);
  // Printable. It lasts until start_over().
  Name of(const resolve::RecordedVm& vm, const GuestAccess& access);
  void start_over(const resolve::VmLives& lives);
  void note_missing_trees(Diagnostics& diagnostics) const;

 private:
  std::string look_up(const resolve::RecordedVm& vm, const GuestAccess& access);

  std::map<resolve::RecordedVm::Rank, perfdata::GuestResources> trees_;
  NamePool names_;
  absl::flat_hash_map<std::tuple<resolve::MachineId, KvmEventKind, uint64_t>, Name> known_;
  std::map<resolve::RecordedVm::Rank, std::string> without_trees_;  // the VMs' labels
};

}  // namespace kvmprof::analysis
