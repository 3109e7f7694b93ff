// What the probe and the recorder both see. Unlike a message, an entry here never waits, is never
// dropped, and outlives its writer.
#pragma once

#include <span>

#include "kvmprof/kvm/ptrace/vcpu_tracer.h"
#include "kvmprof/probe/protocol/probe_counts.h"

namespace kvmprof::probe {

// One spell of tracing one thread. Times are on the recording's clock.
struct TraceInterval {
  kvm::VcpuChanges changes;
  std::atomic<uint64_t> start = UINT64_MAX;
  std::atomic<uint64_t> end = UINT64_MAX;
  std::atomic<uint64_t> last_sample = 0;
};

struct ProbeSharedMemory {
  // Twice as many as a VM can have vCPUs.
  static constexpr size_t kMostSpells = 8192;

  std::span<TraceInterval> spells() { return std::span(room).first(spell_count); }

  ProbeCounts counts;
  std::atomic<bool> may_sample = false;
  std::atomic<size_t> spell_count = 0;
  std::array<TraceInterval, kMostSpells> room;
};

}  // namespace kvmprof::probe
