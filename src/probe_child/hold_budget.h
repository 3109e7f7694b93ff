#pragma once

#include <algorithm>
#include <chrono>

namespace kvmprof::probe::child {

// Keeps holds to a fifth of a vCPU's time, whatever the rate and however slow the reads.
class HoldBudget {
 public:
  using Clock = std::chrono::steady_clock;

  // The vCPU also does no work during the `approach`, from the sample until the tracer wakes.
  void spend(Clock::duration hold, Clock::duration approach) {
    credit_ -= hold + std::clamp(approach, Clock::duration::zero(), kLongestApproach);
  }

  // A refusal lasts for a while: switching costs system calls too.
  bool allows_holds(Clock::time_point now) {
    credit_ = std::min(credit_ + ((now - updated_) / kTimePerHeldTime), kMostCredit);
    updated_ = now;
    allowed_ = credit_ > (allowed_ ? Clock::duration::zero() : kCreditToResume);
    return allowed_;
  }

 private:
  static constexpr int kTimePerHeldTime = 5;
  // A longer approach was spent waiting for a CPU, which fewer holds would not mend.
  static constexpr Clock::duration kLongestApproach = std::chrono::microseconds(500);
  static constexpr Clock::duration kMostCredit = std::chrono::milliseconds(50);
  static constexpr Clock::duration kCreditToResume = std::chrono::milliseconds(10);

  Clock::time_point updated_;
  Clock::duration credit_ = kMostCredit;
  bool allowed_ = true;
};

}  // namespace kvmprof::probe::child
