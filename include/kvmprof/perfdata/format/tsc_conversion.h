#pragma once

#include <cstdint>

namespace kvmprof::perfdata {

// How the CPU's time stamp counter becomes the time of records.
struct TscConversion {
  uint64_t shift = 0;
  uint64_t multiplier = 0;  // zero when the kernel cannot tell, and then nothing converts
  uint64_t zero = 0;

  uint64_t time_of(uint64_t tsc) const {
    return zero + static_cast<uint64_t>((static_cast<__uint128_t>(tsc) * multiplier) >> shift);
  }
  uint64_t ticks_in(uint64_t nanoseconds) const {
    return static_cast<uint64_t>((static_cast<__uint128_t>(nanoseconds) << shift) / multiplier);
  }
};

}  // namespace kvmprof::perfdata
