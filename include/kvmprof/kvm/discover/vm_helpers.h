// The kernel threads that work for one VM: vhost workers, the PIT's, and the huge pages' recovery.
#pragma once

#include <map>
#include <vector>

#include "kvmprof/kvm/discover/vm.h"

namespace kvmprof::kvm {

bool is_kernel_thread(int pid, const VmFolders& folders = {});
bool is_vm_helper(int pid, const VmFolders& folders = {});

using VmHelpers = std::map<int, std::vector<int>>;  // by the VMM's pid

// Reads all of /proc. A helper that could be either of two VMs' is left out.
VmHelpers find_vm_helpers(const VmFolders& folders = {});
std::vector<int> helpers_of(const std::vector<Vm>& vms, const VmHelpers& helpers);

}  // namespace kvmprof::kvm
