// Finds the Linux kernel that runs in a VM, and with it the guest's RAM.
#pragma once

#include <memory>

#include "kvmprof/guest/kernel_watch.h"
#include "kvmprof/kvm/guest_ram.h"

namespace kvmprof {

// Keep one for as long as a VM is watched: it remembers enough to make the next search cheap.
class LiveGuest {
 public:
  explicit LiveGuest(int pid);
  ~LiveGuest();

  // The kernel that `watch` accepts, or without one, that passes kernel_runs(). Never null.
  // Throws VmmUnreadable, or Error when no kernel runs there now, as one may later.
  // The messages leave it to the caller to say which VM they are about.
  std::shared_ptr<const LinuxKernel> find_kernel(const KernelWatch* watch = nullptr);

 private:
  class Search;
  std::unique_ptr<Search> search_;
};

}  // namespace kvmprof
