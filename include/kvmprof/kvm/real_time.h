// A PREEMPT_RT kernel sends an event's signal from a thread of its own, irq_work/CPU. A vCPU that
// this thread cannot preempt is back in its guest before the signal is sent.
#pragma once

#include <optional>
#include <string>

namespace kvmprof::kvm {

struct LateSignals {
  std::string cause;
  std::string command;  // what cures it; empty when no priority is above the vCPU's
};

// Nothing when signals reach the thread of this vCPU in time.
std::optional<LateSignals> late_signals_to(int tid, const std::string& proc = "/proc");

}  // namespace kvmprof::kvm
