// What the probe and the recorder both see. Unlike a message, an entry here never waits, is never
// dropped, and outlives its writer.
#pragma once

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <span>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/kvm/ptrace/vcpu_tracer.h"
#include "kvmprof/kvm/ram/memslots.h"
#include "kvmprof/unwind/stop_reason.h"

namespace kvmprof::probe {

// How long vCPUs were held: from when the tracer learnt of a stop until it let the thread go, and
// before that for as long as the tracer was too busy to learn of it.
class HoldTimes {
 public:
  void add(std::chrono::nanoseconds hold);

  uint64_t count() const;
  // To within a sixteenth.
  std::chrono::nanoseconds median() const;
  std::chrono::nanoseconds longest() const { return std::chrono::nanoseconds(longest_); }
  std::chrono::nanoseconds total() const { return std::chrono::nanoseconds(total_); }

 private:
  static constexpr size_t kStepsPerDoubling = 8;
  std::array<std::atomic<uint64_t>, 64 * kStepsPerDoubling> buckets_{};
  std::atomic<uint64_t> longest_ = 0;
  std::atomic<uint64_t> total_ = 0;
};

// What the tracers of one VM did.
struct ProbeCounts {
  HoldTimes holds;
  // The stacks, by why their walk ended.
  std::array<std::atomic<uint64_t>, unwind::kStopReasons> stops{};

  // Guest samples that have no stack, by cause.
  std::atomic<uint64_t> moved_on = 0;   // the registers were of another moment
  std::atomic<uint64_t> foreign = 0;    // or not this guest's, as a nested one's
  std::atomic<uint64_t> unplanned = 0;  // there was no plan
  std::atomic<uint64_t> spared = 0;     // the vCPU was not held: holds took too much of its time
  std::atomic<uint64_t> woken = 0;      // or not traced, since the VM had been idle

  // What the other guest samples lack.
  std::atomic<uint64_t> taskless = 0;          // the task did not own the vCPU's page tables
  std::atomic<uint64_t> lacks_first_page = 0;  // of a file, which so has no build id
  std::atomic<uint64_t> lacks_stack_page = 0;  // so that the copy ends early

  std::atomic<uint64_t> lost = 0;     // samples that the recorder did not take in time
  std::atomic<uint64_t> running = 0;  // the tasks that a snapshot found on CPUs
};

// One thread from attach to detach, with its undo log. Times are on the recording's clock.
struct TraceInterval {
  kvm::VcpuChanges changes;
  std::atomic<uint64_t> start = UINT64_MAX;
  std::atomic<uint64_t> end = UINT64_MAX;
  std::atomic<uint64_t> last_sample = 0;
  std::atomic<bool> has_run = false;  // the recorder sets it, and the probe clears it
};

// A VM's memslots, which the recorder reads from the host's kernel because a probe may not. The
// sequence number is odd while the recorder writes, and zero until it first has.
class SharedMemslots {
 public:
  void publish(const kvm::KvmMemslots& memslots);
  // Nothing before the first publication, and during any.
  std::optional<kvm::KvmMemslots> read() const;

 private:
  std::atomic<uint64_t> sequence_ = 0;
  std::atomic<size_t> count_ = 0;
  std::atomic<bool> is_confidential_ = false;
  std::array<std::array<std::atomic<uint64_t>, 3>, kvm::KvmMemslots::kMost> slots_{};
};

// All zeros are its first state, so that pages which are never used take no memory.
struct ProbeSharedMemory {
  // Twice as many as a VM can have vCPUs.
  static constexpr size_t kMostIntervals = 8192;

  std::span<TraceInterval> intervals() { return std::span(room).first(interval_count); }
  void note_activity(uint64_t time) {
    if (time > last_active) last_active = time;
  }

  ProbeCounts counts;
  SharedMemslots memslots;
  std::atomic<bool> may_hold = false;
  // Set after `may_hold` has changed. The probe clears it when it traces all the vCPUs that it can
  // for now, or none any more.
  std::atomic<bool> is_switching = false;
  // The latest span in which the waits of tasks count. Its start is written first.
  std::atomic<uint64_t> waits_since = 0;
  std::atomic<uint64_t> waits_until = 0;
  // The time of the VMM's newest sample, or of another reason for the probe to be awake.
  std::atomic<uint64_t> last_active = 0;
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
