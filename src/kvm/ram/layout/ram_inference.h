// Tells where a guest's RAM lies when KVM's memslots cannot be read. The VMM's mappings and command
// line give the possible layouts, and the guest only chooses among them.
#pragma once

#include "kvmprof/guest/kernel/linux_kernel.h"

#include "ram/vmm_memory.h"

namespace kvmprof::kvm {

// For a guest of any OS, or none: the RAM in which the vCPU's page tables lead to its ip. Throws
// Error when these registers confirm none, as later ones may.
RamLayout infer_ram(const VmmProcess& vmm, const guest::VcpuState& vcpu);

std::vector<RamLayout> layouts_for_linux(const VmmProcess& vmm);
// Each layout that has the image and its page tables in the right place opens a kernel. The true
// one shows the most of the RAM that the kernel uses. `kernel` gets the address of its clue in that
// layout.
std::optional<RamLayout> infer_layout(guest::LinuxKernel& kernel, const VmmProcess& vmm,
                                      const RamLayout& opened);

}  // namespace kvmprof::kvm
