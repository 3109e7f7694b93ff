// What the probe and the recorder both see. Unlike a message, an entry here never waits, is never
// dropped, and outlives its writer.
#pragma once

#include <sys/mman.h>

#include <span>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/kvm/ptrace/vcpu_tracer.h"
#include "kvmprof/probe/protocol/probe_counts.h"

namespace kvmprof::probe {

// One thread from attach to detach, with its undo log. Times are on the recording's clock.
struct TraceInterval {
  kvm::VcpuChanges changes;
  std::atomic<uint64_t> start = UINT64_MAX;
  std::atomic<uint64_t> end = UINT64_MAX;
  std::atomic<uint64_t> last_sample = 0;
};

struct ProbeSharedMemory {
  // Twice as many as a VM can have vCPUs.
  static constexpr size_t kMostIntervals = 8192;

  std::span<TraceInterval> intervals() { return std::span(room).first(interval_count); }

  ProbeCounts counts;
  std::atomic<bool> may_sample = false;
  std::atomic<size_t> interval_count = 0;
  std::array<TraceInterval, kMostIntervals> room;
};

// All of a probe's memfd.
inline MemoryMap map_probe_memory(int memfd) {
  MemoryMap map(memfd, file_size(memfd), PROT_READ | PROT_WRITE, MAP_SHARED);
  if (map.bytes().size() < sizeof(ProbeSharedMemory)) fail_errno("cannot map memory for a probe");
  return map;
}

}  // namespace kvmprof::probe
