#pragma once

#include <functional>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "steal/scheduler_events.h"

namespace kvmprof::record {

// Follows on which CPU's queue each vCPU waits, and who has that CPU meanwhile. The steps of
// different CPUs come in any order, so they are kept until all of their time are in.
class VcpuQueues {
 public:
  struct Listener {
    std::function<bool(int32_t tid)> is_vcpu;
    // The taker's tid is -1 when it is unknown.
    std::function<void(int32_t vcpu_tid, int32_t cpu, const HostThread& taker, uint64_t time)>
        on_taken;
    std::function<void(int32_t vcpu_tid, uint64_t time)> on_traced;
  };

  explicit VcpuQueues(Listener listener) : listener_(std::move(listener)) {}

  void add(const SchedulerStep& step);
  // No step of this time or an earlier one will be added.
  void advance_to(uint64_t time);

 private:
  struct Cpu {
    HostThread runs;  // as of its last switch
    std::vector<int32_t> waiting;
    const SchedulerStep* next_switch = nullptr;
  };

  void look_ahead();
  void follow_switch(const SchedulerStep& step, const HostThread& taker);
  void enqueue(const SchedulerStep& step, const HostThread& taker);
  bool dequeue(int32_t tid);

  static constexpr int32_t kRunning = -1;

  Listener listener_;
  std::vector<SchedulerStep> steps_;
  std::vector<const SchedulerStep*> next_switches_;  // by step: the next of its CPU, if that is in
  absl::flat_hash_map<int32_t, Cpu> cpus_;
  absl::flat_hash_map<int32_t, int32_t> places_;  // by tid: its CPU's queue, or kRunning
};

}  // namespace kvmprof::record
