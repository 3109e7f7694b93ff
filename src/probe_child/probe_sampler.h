#pragma once

#include <thread>

#include "probe_state.h"

namespace kvmprof::probe::child {

// A thread of the probe that takes all samples of one vCPU's thread, and adds the guest's stacks.
class VcpuSampler {
 public:
  using Clock = std::chrono::steady_clock;

  enum class Outcome : uint8_t {
    Running,
    Left,     // another try may succeed, if the thread still runs a vCPU
    Refused,  // it would not, and a note says why
  };

  VcpuSampler(ProbeState& probe, TraceInterval& interval);

  Outcome outcome() const { return outcome_; }
  // For how long it has been unable to answer a stop.
  Clock::duration busy_for(Clock::time_point now) const;
  // Wakes it, unless it woke anyway since the last call. That may come too early: call it again.
  void nudge();

 private:
  class TraceLoop;

  void run(ProbeState& probe, TraceInterval& interval);

  std::atomic<Outcome> outcome_ = Outcome::Running;
  std::atomic<Clock::time_point> busy_since_ = Clock::time_point::max();
  std::atomic<bool> was_signalled_ = false;
  std::jthread thread_;
};

}  // namespace kvmprof::probe::child
