#pragma once

#include <vector>

#include "kvmprof/base/address.h"

namespace kvmprof::probe::child {

// Where a guest's vCPUs are running just now. Getting it neither stops nor changes the VMM.
struct VcpuGlimpse {
  // Samples each vCPU at 1 kHz, for a few milliseconds if any of them is busy, and at most a fifth
  // of a second. Is empty when none ran, or when they may not be sampled.
  static VcpuGlimpse take(int vmm);

  // KVM cannot see the registers of an encrypted vCPU, and gives zero or their values at reset.
  bool shows_registers() const;

  std::vector<GuestVirtual> ips;
};

}  // namespace kvmprof::probe::child
