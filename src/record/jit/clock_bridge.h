#pragma once

#include <optional>

#include "kvmprof/perfdata/format/attr.h"

namespace kvmprof::record {

// One moment on the recording's clock, and on those that runtimes and files go by.
struct ClockBridge {
  // How far the clocks may drift apart in the second for which a bridge is used.
  static constexpr uint64_t kErrorNs = 1'000'000;

  // Nothing if the kernel does not tell.
  static std::optional<ClockBridge> measure(const perfdata::Attr& recorded);

  uint64_t from_monotonic(uint64_t time) const { return shifted(time, monotonic, recording); }
  uint64_t from_wall(uint64_t time) const { return shifted(time, wall, recording); }
  uint64_t to_wall(uint64_t time) const { return shifted(time, recording, wall); }

  uint64_t recording = 0;
  uint64_t monotonic = 0;
  uint64_t wall = 0;

 private:
  static uint64_t shifted(uint64_t time, uint64_t from, uint64_t to) {
    return time + to < from ? 0 : time + to - from;
  }
};

}  // namespace kvmprof::record
