// Where a vCPU's time went, by the clocks that the scheduler keeps for every thread anyway. KVM's
// halt_wait_ns cannot tell: it grows only when a halt ends, and includes the steal after it.
#pragma once

#include <cstdint>
#include <optional>

#include "kvmprof/kvm/discover/vm.h"

namespace kvmprof::kvm {

// In nanoseconds since the thread began.
struct VcpuClocks {
  uint64_t began = 0;   // on CLOCK_BOOTTIME, to a hundredth of a second
  uint64_t ran = 0;     // exact, as of the last tick or switch
  uint64_t guest = 0;   // a part of `ran`, but sampled at the ticks, and so at times ahead of it
  uint64_t waited = 0;  // for a CPU; exact, but a wait counts only when it ends
};

// Nothing when the thread is gone, or the kernel keeps no such clocks.
std::optional<VcpuClocks> read_vcpu_clocks(int pid, int tid, const VmFolders& folders = {});

// In nanoseconds. Together they are the time that has passed.
struct VcpuTimeSplit {
  uint64_t guest = 0;
  uint64_t host = 0;    // on a CPU outside the guest: in KVM, polling in a halt, or in the VMM
  uint64_t halted = 0;  // asleep, for whatever reason
  uint64_t steal = 0;

  VcpuTimeSplit& operator+=(const VcpuTimeSplit& other);
};

// Makes times that never fall of one thread's clocks, which disagree by a little at any moment.
class VcpuTimeAccount {
 public:
  // `now` is on CLOCK_BOOTTIME.
  void advance(const VcpuClocks& clocks, uint64_t now);
  const VcpuTimeSplit& times() const { return times_; }

 private:
  VcpuTimeSplit times_;
  uint64_t guest_clock_ = 0;
  uint64_t guest_ahead_ = 0;  // sampled, and not yet covered by time on a CPU
};

}  // namespace kvmprof::kvm
