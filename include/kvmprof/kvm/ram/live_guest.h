// Finds the RAM of a running VM and the Linux kernel in it, and follows the RAM as it changes.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "kvmprof/guest/kernel/kernel_watch.h"
#include "kvmprof/kvm/ram/memslots.h"
#include "kvmprof/kvm/ram/vmm_access.h"

namespace kvmprof::kvm {

class FollowedRam;

// Keep one for as long as a VM is watched, and ask as often as you like: fruitless searches take at
// most a fifth of the time, calls in between fail at once as the last search did, and RAM is
// scanned in vain at most once for each boot. Messages leave it to the caller to say which VM they
// are about.
class LiveGuest {
 public:
  // Gives the VM's memslots as they are now. Without them the layout of its RAM is inferred.
  using MemslotSource = std::function<std::optional<KvmMemslots>()>;

  LiveGuest(int pid, MemslotSource memslots, Diagnostics& diagnostics,
            Deduplicator deduplicator = std::identity())
      : pid_(pid),
        source_(std::move(memslots)),
        deduplicator_(std::move(deduplicator)),
        diagnostics_(diagnostics) {}

  // The kernel that `watch` accepts, or without one, that passes kernel_runs(). Never null.
  // Throws VmmUnreadable, or Error when no kernel runs there now, as one may later.
  std::shared_ptr<const guest::LinuxKernel> find_kernel(guest::KernelWatch* watch = nullptr);
  // The RAM of a guest of any OS, or none. Throws VmmUnreadable, or Error when these registers
  // confirm no layout, as later ones may.
  std::shared_ptr<const guest::PhysicalMemory> find_ram(const guest::VcpuState& vcpu);
  // Lets the memory that was handed out last reach RAM that was plugged in since.
  void follow_ram();

 private:
  void update_memslots();
  void search(guest::KernelWatch* watch);
  void note_missing_ram() const;

  int pid_;
  MemslotSource source_;
  Deduplicator deduplicator_;
  Diagnostics& diagnostics_;
  std::optional<KvmMemslots> memslots_;
  std::shared_ptr<FollowedRam> ram_;
  bool ram_is_stale_ = false;
  std::chrono::steady_clock::time_point next_inference_;

  std::shared_ptr<const guest::LinuxKernel> kernel_;
  std::optional<size_t> scanned_in_vain_;  // the boot, by the hash of its trampoline
  std::chrono::steady_clock::time_point rest_until_;
  std::string last_failure_;
};

}  // namespace kvmprof::kvm
