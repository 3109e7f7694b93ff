#pragma once

#include <algorithm>
#include <chrono>

namespace kvmprof {

// Keeps holds to a fifth of a vCPU's time, whatever the rate and however slow the reads.
class HoldBudget {
 public:
  using Clock = std::chrono::steady_clock;

  explicit HoldBudget(Clock::time_point now) : updated_(now) {}

  void spend(Clock::duration hold) { credit_ -= hold; }

  // Once it has said no, it says so for a while: switching costs system calls too.
  bool allows_holds(Clock::time_point now) {
    credit_ = std::min(credit_ + ((now - updated_) / kTimePerHeldTime), kMostCredit);
    updated_ = now;
    allowed_ = credit_ > (allowed_ ? Clock::duration::zero() : kCreditToResume);
    return allowed_;
  }

 private:
  static constexpr int kTimePerHeldTime = 5;
  static constexpr Clock::duration kMostCredit = std::chrono::milliseconds(50);
  static constexpr Clock::duration kCreditToResume = std::chrono::milliseconds(10);

  Clock::time_point updated_;
  Clock::duration credit_ = kMostCredit;
  bool allowed_ = true;
};

}  // namespace kvmprof
