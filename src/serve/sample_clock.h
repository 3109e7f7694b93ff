// Samples, and all times in this module, are in nanoseconds of one clock.
#pragma once

#include <chrono>

#include "kvmprof/base/os/clock_time.h"

namespace kvmprof::serve {

constexpr clockid_t kSampleClock = CLOCK_MONOTONIC;

inline uint64_t sample_time_now() { return clock_time(kSampleClock); }

constexpr uint64_t in_nanoseconds(std::chrono::nanoseconds span) {
  return static_cast<uint64_t>(span.count());
}

// The clock starts at boot, which may be less than `span` ago.
constexpr uint64_t earlier_by(uint64_t time, std::chrono::nanoseconds span) {
  return time - std::min(time, in_nanoseconds(span));
}

}  // namespace kvmprof::serve
