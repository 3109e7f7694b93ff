// Finds the Linux kernel that runs in a VM, and with it the guest's RAM.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "kvmprof/guest/kernel/kernel_watch.h"
#include "kvmprof/kvm/ram/guest_ram.h"

namespace kvmprof::kvm {

// Keep one for as long as a VM is watched, and ask as often as you like: fruitless searches take at
// most a fifth of the time, and calls in between fail at once as the last search did.
class LiveGuest {
 public:
  explicit LiveGuest(int pid) : pid_(pid) {}

  // The kernel that `watch` accepts, or without one, that passes kernel_runs(). Never null.
  // Throws VmmUnreadable, or Error when no kernel runs there now, as one may later.
  // The messages leave it to the caller to say which VM they are about.
  std::shared_ptr<const guest::LinuxKernel> find_kernel(guest::KernelWatch* watch = nullptr);

 private:
  int pid_;
  std::chrono::steady_clock::time_point rest_until_;
  std::string last_failure_;
};

}  // namespace kvmprof::kvm
