#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "kvmprof/unwind/stop_reason.h"

namespace kvmprof::probe {

// How long vCPUs were held: from when the tracer learnt of a stop until it let the thread go.
class HoldTimes {
 public:
  void add(std::chrono::nanoseconds hold);

  uint64_t count() const;
  // To within a sixteenth.
  std::chrono::nanoseconds median() const;
  std::chrono::nanoseconds longest() const { return std::chrono::nanoseconds(longest_); }

 private:
  static constexpr size_t kStepsPerDoubling = 8;
  std::array<std::atomic<uint64_t>, 64 * kStepsPerDoubling> buckets_{};
  std::atomic<uint64_t> longest_ = 0;
};

// What the tracers of one VM did. The counts lie in memory that the probe shares with the recorder.
struct ProbeCounts {
  HoldTimes holds;
  std::array<std::atomic<uint64_t>, unwind::kStopReasons>
      stops{};  // the stacks, by why their walk ended

  // Guest samples that have no stack, by cause.
  std::atomic<uint64_t> moved_on = 0;   // the registers were of another moment
  std::atomic<uint64_t> foreign = 0;    // or not this guest's, as a nested one's
  std::atomic<uint64_t> unplanned = 0;  // there was no plan
  std::atomic<uint64_t> spared = 0;     // the vCPU was not held: holds took too much of its time

  // What the other guest samples lack.
  std::atomic<uint64_t> taskless = 0;          // the task did not own the vCPU's page tables
  std::atomic<uint64_t> lacks_first_page = 0;  // of a file, which so has no build id
  std::atomic<uint64_t> lacks_stack_page = 0;  // so that the copy ends early

  std::atomic<uint64_t> lost = 0;  // samples that the recorder did not take in time
};

}  // namespace kvmprof::probe
