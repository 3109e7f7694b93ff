// How a recording that goes on is doing. Counts are since its start, and times in nanoseconds.
#pragma once

#include <cstdint>
#include <map>

namespace kvmprof::record {

struct ProbeStatus {
  int pid = 0;  // zero once the probe has ended
  bool knows_kernel = false;
  uint64_t holds = 0;
  uint64_t held_time = 0;
  uint64_t samples_without_stack = 0;  // of those that were meant to get one
};

struct RecorderStatus {
  uint64_t lost_samples = 0;
  uint64_t lost_sideband = 0;
  uint64_t throttles = 0;
  uint64_t probes_cpu_time = 0;       // with those that have ended
  std::map<int, ProbeStatus> probes;  // by the VMM's pid
};

}  // namespace kvmprof::record
