// KVM's own counters for one VM: exits, halt polling, faults and the like.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kvmprof/base/os/file.h"
#include "kvmprof/kvm/discover/vm.h"

namespace kvmprof::kvm {

struct KvmStatistic {
  uint64_t value = 0;     // summed over the vCPUs
  bool is_level = false;  // such as the pages mapped now; all others count up from the VM's start
};
using KvmStatistics = std::map<std::string, KvmStatistic, std::less<>>;  // by KVM's name

// Reads from debugfs, or else through the statistics descriptors that a VMM holds. Neither takes a
// lock that a vCPU needs, and no descriptor outlives a call, since each would keep the VM's
// resources alive. KVM_GET_STATS_FD is no way: KVM answers only the process that made the VM.
class KvmStatisticsReader {
 public:
  explicit KvmStatisticsReader(VmFolders folders = {}) : folders_(std::move(folders)) {}

  // Those of `names` that KVM has, or with no names all but its histograms. Empty when the VM is
  // gone, or this user has no way to them.
  KvmStatistics read(int pid, std::span<const std::string> names = {});

  // The same in two steps, for those who read many VMs often: to find one VM's folders in debugfs
  // takes a look at those of all.
  std::vector<std::string> find_folders(int pid);
  KvmStatistics read(int pid, std::span<const std::string> folders,
                     std::span<const std::string> names) const;

 private:
  const std::string& debugfs();

  VmFolders folders_;
  std::optional<std::string> debugfs_;
  UniqueFd own_mount_;
};

}  // namespace kvmprof::kvm
