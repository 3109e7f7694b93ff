// KVM's binary statistics, through descriptors that a VMM has asked for itself.
#pragma once

#include "kvmprof/kvm/stats/kvm_statistics.h"

namespace kvmprof::kvm {

// Adds the contents of one descriptor to `sums`. False if they are malformed.
bool add_binary_statistics(Bytes contents, KvmStatistics& sums);

// Empty unless the VMM holds a descriptor for each vCPU, and we may copy its descriptors.
KvmStatistics read_statistics_descriptors(int pid, const VmFolders& folders);

}  // namespace kvmprof::kvm
