#pragma once

#include <cstdint>

namespace kvmprof::kvm {

// What a counter has gained from reading to reading. Root can clear KVM's counters, and a reading
// that has fallen has gained all of its value since.
struct Gains {
  void advance(uint64_t reading, bool was_counting = true) {
    if (was_counting) sum += reading >= last ? reading - last : reading;
    last = reading;
  }

  uint64_t last = 0;
  uint64_t sum = 0;
};

}  // namespace kvmprof::kvm
