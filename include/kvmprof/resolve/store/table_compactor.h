#pragma once

#include <unordered_set>
#include <vector>

#include "kvmprof/resolve/store/stacks.h"

namespace kvmprof::resolve {

class AddressSpace;
struct RecordedVm;

// Copies what is still wanted from a session's old tables into its new ones, and notes the Dsos
// and VMs that are still in use. See Session::renew.
class TableCompactor {
 public:
  TableCompactor(const Stacks& old_stacks, Stacks& stacks, NamePool& names);

  // Each returns what stands for its argument from now on.
  [[nodiscard]] Name carry(Name name) { return name ? names_.intern(*name) : nullptr; }
  [[nodiscard]] FrameId carry(FrameId frame);
  [[nodiscard]] StackId carry(StackId stack);

  // These stay where they are.
  void keep(const RecordedVm* vm) { vms_.insert(vm); }
  void keep(const Dso* dso) { dsos_.insert(dso); }
  void keep(const AddressSpace& space);
  bool keeps(const RecordedVm* vm) const { return vms_.contains(vm); }
  bool keeps(const Dso* dso) const { return dsos_.contains(dso); }

 private:
  const Stacks& old_stacks_;
  Stacks& stacks_;
  NamePool& names_;
  std::vector<StackId> carried_;  // by old id; Empty until it has been carried
  std::unordered_set<const Dso*> dsos_;
  std::unordered_set<const RecordedVm*> vms_;
};

}  // namespace kvmprof::resolve
