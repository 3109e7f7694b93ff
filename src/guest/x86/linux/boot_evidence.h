// What a PC's memory says of which kernel started last.
#pragma once

#include <optional>

#include "kvmprof/guest/kernel/linux_kernel.h"

#include "memory/memory_fingerprint.h"

namespace kvmprof::guest {

// Gives nothing when another kernel has started since this one. Otherwise the fingerprint holds
// until firmware runs or another kernel starts.
std::optional<MemoryFingerprint> fingerprint_of_boot(const LinuxKernel& kernel);

// Whether each start of the firmware is sure to break that fingerprint. SeaBIOS leaves the time of
// day behind, while qboot writes the same bytes each time.
bool firmware_leaves_trace(const PhysicalMemory& memory);

// Whether this vCPU's page faults go to this kernel.
bool vcpu_runs_kernel(const VcpuState& vcpu, const LinuxKernel& kernel);

}  // namespace kvmprof::guest
