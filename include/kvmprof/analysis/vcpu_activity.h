#pragma once

#include <cstddef>
#include <cstdint>

namespace kvmprof {

enum class VcpuState : uint8_t { Guest, Handling, Halted, Waiting, Unknown };
constexpr size_t kVcpuStates = 5;

// What a vCPU is doing, by what KVM and the scheduler last said of it. Each step returns what it
// did since the step before, which is unknown when the two do not fit together.
class VcpuActivity {
 public:
  static VcpuActivity halted() {
    VcpuActivity activity;
    activity.work_ = VcpuState::Halted;
    activity.thread_ = Thread::Asleep;
    return activity;
  }

  VcpuState state() const { return thread_ == Thread::Runnable ? VcpuState::Waiting : work_; }
  bool is_running() const { return thread_ == Thread::Running; }

  VcpuState enter() {
    const VcpuState before = begin_work(VcpuState::Guest);
    return before == VcpuState::Guest ? VcpuState::Unknown : before;
  }
  VcpuState exit(bool halts) {
    const VcpuState before = begin_work(halts ? VcpuState::Halted : VcpuState::Handling);
    return before == VcpuState::Guest ? before : VcpuState::Unknown;
  }
  VcpuState switch_out(bool preempted) {
    return move(Thread::Running, preempted ? Thread::Runnable : Thread::Asleep);
  }
  VcpuState switch_in() { return move(Thread::Runnable, Thread::Running); }
  // A thread may be woken before it has left its CPU, and one wakeup may be recorded twice.
  VcpuState wake() { return thread_ == Thread::Asleep ? move(thread_, Thread::Runnable) : state(); }

 private:
  enum class Thread : uint8_t { Unknown, Running, Runnable, Asleep };

  VcpuState move(Thread from, Thread to) {
    const VcpuState before = thread_ == from ? state() : VcpuState::Unknown;
    thread_ = to;
    return before;
  }
  VcpuState begin_work(VcpuState work) {
    const VcpuState before = move(Thread::Running, Thread::Running);
    work_ = work;
    return before;
  }

  VcpuState work_ = VcpuState::Unknown;
  Thread thread_ = Thread::Unknown;
};

}  // namespace kvmprof
