#include "steal/vcpu_queues.h"

#include <algorithm>

namespace kvmprof::record {

void VcpuQueues::add(const SchedulerStep& step) {
  using enum SchedulerStep::Kind;
  if (step.kind == Switch || step.kind == Loss || listener_.is_vcpu(step.thread.tid)) {
    steps_.push_back(step);
  }
}

// Only the switch at which a thread leaves tells its process. It also tells who had a CPU that has
// not switched since the start, or since a loss.
void VcpuQueues::look_ahead() {
  for (auto& [number, cpu] : cpus_) cpu.next_switch = nullptr;
  next_switches_.resize(steps_.size());
  for (size_t index = steps_.size(); index-- > 0;) {
    const SchedulerStep& step = steps_[index];
    const SchedulerStep*& next = cpus_[step.cpu].next_switch;
    next_switches_[index] = next;
    if (step.kind == SchedulerStep::Kind::Switch) next = &step;
    if (step.kind == SchedulerStep::Kind::Loss) next = nullptr;
  }
}

void VcpuQueues::advance_to(uint64_t time) {
  std::ranges::stable_sort(steps_, {}, &SchedulerStep::time);
  look_ahead();
  size_t done = 0;
  for (; done < steps_.size() && steps_[done].time <= time; ++done) {
    const SchedulerStep& step = steps_[done];
    Cpu& cpu = cpus_[step.cpu];
    const HostThread& taker = next_switches_[done] ? next_switches_[done]->thread : cpu.runs;
    switch (step.kind) {
      case SchedulerStep::Kind::Switch:
        cpu.runs = step.next;
        follow_switch(step, taker);
        break;
      case SchedulerStep::Kind::Wakeup:
        // A thread may be woken before it has left its CPU, and one wakeup may be recorded twice.
        if (!places_.contains(step.thread.tid)) enqueue(step, taker);
        break;
      case SchedulerStep::Kind::Migration:
        if (dequeue(step.thread.tid)) enqueue(step, taker);
        break;
      case SchedulerStep::Kind::Loss:
        // Any vCPU may have come to that CPU and gone.
        cpu.runs = {};
        places_.clear();
        for (auto& [number, other] : cpus_) other.waiting.clear();
    }
  }
  steps_.erase(steps_.begin(), steps_.begin() + static_cast<ptrdiff_t>(done));
}

void VcpuQueues::follow_switch(const SchedulerStep& step, const HostThread& taker) {
  if (listener_.is_vcpu(step.next.tid)) {
    dequeue(step.next.tid);
    places_[step.next.tid] = kRunning;
  }
  const int32_t leaving = step.thread.tid;
  const bool is_vcpu = listener_.is_vcpu(leaving);
  if (is_vcpu) {
    dequeue(leaving);
    places_.erase(leaving);
  }
  for (const int32_t tid : cpus_[step.cpu].waiting) {
    listener_.on_taken(tid, step.cpu, taker, step.time);
  }
  if (!is_vcpu) return;
  if (step.leaves == SchedulerStep::Leaves::Runnable) enqueue(step, taker);
  if (step.leaves == SchedulerStep::Leaves::Traced) listener_.on_traced(leaving, step.time);
}

void VcpuQueues::enqueue(const SchedulerStep& step, const HostThread& taker) {
  const int32_t tid = step.thread.tid;
  // The vCPU has run since before its first step.
  if (taker.tid == tid) return;
  places_[tid] = step.cpu;
  cpus_[step.cpu].waiting.push_back(tid);
  listener_.on_taken(tid, step.cpu, taker, step.time);
}

// False unless it was waiting.
bool VcpuQueues::dequeue(int32_t tid) {
  const auto place = places_.find(tid);
  if (place == places_.end() || place->second == kRunning) return false;
  std::erase(cpus_[place->second].waiting, tid);
  places_.erase(place);
  return true;
}

}  // namespace kvmprof::record
