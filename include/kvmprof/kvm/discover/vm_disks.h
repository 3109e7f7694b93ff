#pragma once

#include <string>
#include <vector>

#include "kvmprof/kvm/discover/vm.h"

namespace kvmprof::kvm {

struct VmDisk {
  std::string path;
  std::string format;  // empty when the VMM was left to guess

  bool operator==(const VmDisk&) const = default;
};

// The files and block devices that a VMM's command line gives to its guest, by absolute paths. Any
// user can start a VMM, so a disk counts only if the VMM has that very file open.
std::vector<VmDisk> open_disks_of(int pid, const VmFolders& folders = {});

}  // namespace kvmprof::kvm
