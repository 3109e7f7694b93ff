// How samples, and the state of the guest at each, are had from one vCPU.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>

#include "kvmprof/guest/x86/mmu/vcpu_state.h"
#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/probe/protocol/probe_shared_memory.h"

#include "dead_mans_switch.h"

namespace kvmprof::probe::child {

using Clock = std::chrono::steady_clock;

// All that one vCPU yielded since its last snapshot. Valid until the next.
struct VcpuSnapshot {
  // Whether the registers, and so the stack that they lead to, are those of the sample's moment.
  bool shows(const perfdata::Sample& sample) const {
    return registers && is_guest(sample.mode) && registers->stopped_at(sample.ip) &&
           sample.time >= holding_since;
  }

  Clock::time_point taken;
  std::span<const perfdata::Sample> samples;
  uint64_t lost = 0;     // samples that the kernel dropped
  bool is_held = false;  // the vCPU stands still, and with it its stack, until release()
  bool is_untraced = false;
  std::optional<guest::VcpuState> registers;
  uint64_t holding_since = 0;  // after an earlier sample the guest ran on
};

struct HoldCost {
  // From the times of the first sample that asked for a stop, of when the tracer was ready for one,
  // of when it woke, and of the release. A tracer that is still naming the last sample's code keeps
  // the vCPU waiting no less than one that walks its stack.
  static HoldCost of(uint64_t sampled, uint64_t ready, uint64_t woken, uint64_t released) {
    const uint64_t awaited = std::min(std::max(sampled, ready), woken);
    return {std::chrono::nanoseconds(released - woken + (awaited - std::min(sampled, awaited))),
            std::chrono::nanoseconds(woken - awaited)};
  }

  Clock::duration hold;
  Clock::duration approach;  // the rest of the time from the sample to the snapshot
};

class VcpuCapture {
 public:
  virtual ~VcpuCapture() = default;

  // Waits for samples, and with `holds` stops the vCPU at each. A signal to the calling thread cuts
  // the wait short. Gives nothing when the vCPU can be captured no longer. Throws Error.
  virtual std::optional<VcpuSnapshot> next(bool holds) = 0;
  // The same, but first leaves the vCPU as it was found. A later next() takes it again.
  virtual std::optional<VcpuSnapshot> next_untraced() = 0;
  // Lets a held vCPU go.
  virtual HoldCost release() = 0;
  // Ends the sampling, and gives the samples that are left.
  virtual VcpuSnapshot stop() = 0;
};

// What the supervisor sees of a thread that traces.
struct TracerPulse {
  // Since when the thread has been unable to answer a stop of its vCPU.
  std::atomic<Clock::time_point> busy_since = Clock::time_point::max();
  std::atomic<bool> is_attached = false;
  std::atomic<bool> has_held = false;  // since the supervisor last cleared it
};

// Makes the calling thread the tracer of the interval's thread. Throws Error.
std::unique_ptr<VcpuCapture> capture_by_ptrace(int vmm, const perfdata::Attr& attr,
                                               TraceInterval& interval, TracerPulse& pulse,
                                               DeadMansSwitch& dead_mans_switch);

}  // namespace kvmprof::probe::child
