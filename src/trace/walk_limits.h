#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace kvmprof::trace {

// Keeps a walk through code in proportion to the trace that drives it.
class WalkLimits {
 public:
  // Between two uses of the trace only the code decides, so an address met twice is an endless
  // loop.
  void use_trace() { jumps_ = 0; }
  bool loops_at(uint64_t target) {
    if (jumps_ > 0 && target == marker_) return true;
    if (std::has_single_bit(++jumps_)) marker_ = target;  // Brent's method
    return false;
  }

  // Code without branches, such as a file of zeros, is paid for by the bytes of the trace.
  void earn(uint64_t bytes) { credit_ = std::min(credit_ + (bytes * kPerByte), kMostCredit); }
  bool spend() {
    if (credit_ == 0) return false;
    --credit_;
    return true;
  }

 private:
  // A byte has six decisions, and unrolled ciphers run some thousand instructions for each.
  static constexpr uint64_t kPerByte = 1 << 15;
  static constexpr uint64_t kMostCredit = 1 << 22;

  uint64_t jumps_ = 0;
  uint64_t marker_ = 0;
  uint64_t credit_ = 0;
};

}  // namespace kvmprof::trace
