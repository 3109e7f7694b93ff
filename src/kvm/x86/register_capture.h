// What tracing a vCPU needs to know of the architecture.
#pragma once

#include <cstdint>
#include <optional>

#include "kvmprof/base/address.h"
#include "kvmprof/guest/x86/mmu/vcpu_state.h"

namespace kvmprof::kvm {

// A vCPU's struct kvm_run. On request KVM leaves the guest's registers there whenever KVM_RUN
// returns. Requests are bits of kvm_valid_regs, and may change only while the thread is stopped.
class RunPage {
 public:
  RunPage(int pid, VmmAddress address) : pid_(pid), address_(address) {}

  // The requests that registers() needs and the VMM has not made. Nothing for an unreadable page.
  std::optional<uint64_t> missing_requests() const;
  bool add_requests(uint64_t bits) const;
  void withdraw_requests(uint64_t bits) const;

  // Nothing when the VMM has dropped our requests, or KVM says that a nested guest ran.
  std::optional<guest::VcpuState> registers() const;

 private:
  std::optional<uint64_t> requests() const;
  bool set_requests(uint64_t bits) const;

  int pid_;
  VmmAddress address_;
};

// The system call from which a stopped thread is returning, if any.
struct StoppedCall {
  std::optional<int> vcpu_fd;  // for KVM_RUN
  bool was_waiting = false;    // the stop has cut it short
};

StoppedCall stopped_call(int tid);

// A timed wait that was cut short goes on through restart_syscall, which the seccomp filters of
// some VMMs punish with death. This makes the stopped thread repeat its own call instead.
void avoid_restart_syscall(int tid);

}  // namespace kvmprof::kvm
