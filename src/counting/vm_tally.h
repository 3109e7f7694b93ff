#pragma once

#include <map>
#include <string>
#include <vector>

#include "kvmprof/analysis/counts/count_table.h"
#include "kvmprof/base/diagnostics.h"
#include "kvmprof/kvm/stats/gains.h"
#include "kvmprof/kvm/stats/kvm_statistics.h"

namespace kvmprof::counting {

// What the kernel keeps for a VM anyway: its time in guest and host, and KVM's counters. Those
// cannot be switched off and go with the VM, so their gains are added up from reading to reading.
class VmTally {
 public:
  // `names` are KVM's; none stands for a choice of them, and "all" for all.
  VmTally(int pid, const std::vector<std::string>& names, kvm::KvmStatisticsReader& reader,
          Diagnostics& diagnostics);

  // False if the kernel thread is known already.
  bool add_helper(int pid);
  // The gains since the last call count only if `was_counting`.
  void advance(bool was_counting);
  void add_rows(analysis::CountBlock& block) const;

 private:
  int pid_;
  kvm::KvmStatisticsReader& reader_;
  kvm::Gains guest_time_;
  std::map<int, kvm::Gains> cpu_times_;  // by pid
  std::vector<std::string> names_;
  std::map<std::string, std::pair<kvm::Gains, bool>> counters_;  // and whether each is a level
};

}  // namespace kvmprof::counting
