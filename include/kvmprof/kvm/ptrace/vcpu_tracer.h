// Holds a vCPU for a moment whenever a descriptor signals its thread, with no help from the VMM.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "kvmprof/guest/x86/mmu/vcpu_state.h"

namespace kvmprof::kvm {

// Whether the thread sleeps in KVM_RUN now, or runs now and has run a guest.
bool is_running_a_vcpu(int pid, int tid);

// The undo log of one vCPU's thread. Each change is entered before it is made, so another process
// that shares this memory can undo it, whenever the tracer dies.
struct VcpuChanges {
  std::atomic<int> tid = 0;
  // By `signal` and `signalling_fd` a successor knows a signal of ours that is still pending.
  std::atomic<int> signal = 0;
  std::atomic<int> signalling_fd = -1;
  std::atomic<int> unblocked_signal = 0;
  std::atomic<uint64_t> run_page = 0;
  std::atomic<uint64_t> added_requests = 0;  // bits of kvm_valid_regs

  bool any() const { return unblocked_signal != 0 || added_requests != 0; }
};

// Call hold(), prepare() and resume() once, and then wait() in a loop, with resume() after each
// Held. A tracer needs a thread of its own, whose end lets the vCPU go even if all else fails.
class VcpuTracer {
 public:
  enum class Wakeup : uint8_t {
    Held,     // the descriptor has signalled: resume the vCPU soon
    Nothing,  // the caller got a signal, or the VMM did and has it now
    Over,     // tracing must end: silence the descriptor and destroy the tracer at once
  };

  // Does not stop or change the vCPU yet. Throws Error, saying what is missing.
  VcpuTracer(int pid, VcpuChanges& changes);
  VcpuTracer(const VcpuTracer&) = delete;
  VcpuTracer& operator=(const VcpuTracer&) = delete;
  // Puts back what `changes` lists, even if another tracer entered it, and detaches.
  ~VcpuTracer();

  // The signal that `fd` must send. The VMM ignores it, if one should outlive us.
  int signal() const;
  // Stops the thread, letting the VMM's signals through meanwhile. False when it is gone.
  bool hold();
  // Does the part of leaving that can take long, as the thread may be frozen or wait for a disk.
  // Only the destructor may follow.
  void hold_to_leave();
  // Prepares the held thread for signals from `fd`. False when it was not in KVM_RUN.
  // Never for an encrypted guest: its KVM_RUN would fail from then on. Throws Error.
  bool prepare(int fd);

  Wakeup wait();
  // Whether the thread has been sent the signal, and will take it when it gets a CPU.
  bool signal_is_on_its_way() const;

  // While the vCPU is held: the guest's registers as of its last exit.
  std::optional<guest::VcpuState> registers() const;
  // `in_guest`: the signal is known to have come while the guest ran.
  void resume(bool in_guest);

 private:
  class Attachment;
  std::unique_ptr<Attachment> attachment_;
};

}  // namespace kvmprof::kvm
