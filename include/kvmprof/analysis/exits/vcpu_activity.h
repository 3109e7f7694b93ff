#pragma once

#include <cstddef>
#include <cstdint>

namespace kvmprof::analysis {

// Waiting is steal. Held is what kvmprof itself takes, by stopping the vCPU for a sample.
enum class VcpuPhase : uint8_t { Guest, Handling, Halted, Waiting, Unknown, Held };
constexpr size_t kVcpuPhases = 6;

// What a vCPU is doing, by what KVM and the scheduler last said of it. Each step returns what it
// did since the step before, which is unknown when the two do not fit together.
class VcpuActivity {
 public:
  static VcpuActivity halted() {
    VcpuActivity activity;
    activity.work_ = VcpuPhase::Halted;
    activity.thread_ = Thread::Asleep;
    return activity;
  }

  VcpuPhase state() const { return thread_ == Thread::Runnable ? VcpuPhase::Waiting : work_; }
  bool is_running() const { return thread_ == Thread::Running; }

  VcpuPhase enter() {
    const VcpuPhase before = begin_work(VcpuPhase::Guest);
    return before == VcpuPhase::Guest ? VcpuPhase::Unknown : before;
  }
  VcpuPhase exit(bool halts) {
    const VcpuPhase before = begin_work(halts ? VcpuPhase::Halted : VcpuPhase::Handling);
    return before == VcpuPhase::Guest ? before : VcpuPhase::Unknown;
  }
  VcpuPhase switch_out(bool preempted) {
    return move(Thread::Running, preempted ? Thread::Runnable : Thread::Asleep);
  }
  VcpuPhase switch_in() { return move(Thread::Runnable, Thread::Running); }
  // A thread may be woken before it has left its CPU, and one wakeup may be recorded twice.
  VcpuPhase wake() { return thread_ == Thread::Asleep ? move(thread_, Thread::Runnable) : state(); }

 private:
  enum class Thread : uint8_t { Unknown, Running, Runnable, Asleep };

  VcpuPhase move(Thread from, Thread to) {
    const VcpuPhase before = thread_ == from ? state() : VcpuPhase::Unknown;
    thread_ = to;
    return before;
  }
  VcpuPhase begin_work(VcpuPhase work) {
    const VcpuPhase before = move(Thread::Running, Thread::Running);
    work_ = work;
    return before;
  }

  VcpuPhase work_ = VcpuPhase::Unknown;
  Thread thread_ = Thread::Unknown;
};

}  // namespace kvmprof::analysis
