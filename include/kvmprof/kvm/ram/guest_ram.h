// A guest's RAM, read out of its VMM without stopping it.
#pragma once

#include <memory>

#include "kvmprof/base/error.h"
#include "kvmprof/guest/memory/physical_memory.h"
#include "kvmprof/guest/x86/mmu/vcpu_state.h"

namespace kvmprof::kvm {

// The VMM's memory may not be read, or the VMM is gone: asking again is of no use.
class VmmUnreadable : public Error {
 public:
  using Error::Error;
};

// Throws VmmUnreadable unless we have ptrace rights over the process. It reads nothing.
void check_vmm_access(int pid);

// The RAM of a guest of any OS, or none: that in which the vCPU's page tables lead to its ip.
// Throws VmmUnreadable, or Error when these registers confirm none, as later ones may.
std::shared_ptr<const guest::PhysicalMemory> find_guest_ram(int pid, const guest::VcpuState& vcpu);

}  // namespace kvmprof::kvm
