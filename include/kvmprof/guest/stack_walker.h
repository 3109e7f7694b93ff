#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kvmprof/guest/guest_unwind.h"
#include "kvmprof/guest/modules.h"
#include "kvmprof/unwind/registers_x86.h"
#include "kvmprof/unwind/stop_reason.h"

namespace kvmprof {

class HeldMemory;
class LinuxCode;

// What walking one guest's stacks takes, read ahead so that no vCPU waits for it. Never changes.
class GuestUnwindPlan {
 public:
  // `kernel` is null for any other OS, or none, and then `choice` must be fp or scan. What has not
  // changed since `earlier` is not read again. Throws Error when `choice` cannot be met.
  GuestUnwindPlan(std::shared_ptr<const PhysicalMemory> memory,
                  std::shared_ptr<const LinuxKernel> kernel, const GuestModules& modules,
                  GuestUnwind choice, const GuestUnwindPlan* earlier = nullptr);
  ~GuestUnwindPlan();

  // Of kernel stacks. Never Auto.
  GuestUnwind method() const { return method_; }

 private:
  friend class GuestStackWalker;

  std::shared_ptr<const PhysicalMemory> memory_;
  std::unique_ptr<const LinuxCode> linux_;  // null for any other OS
  GuestUnwind method_;
};

// Return addresses, after the address at which each part was interrupted.
struct GuestStack {
  std::vector<uint64_t> kernel;
  std::vector<uint64_t> user;
  StopReason stop = StopReason::Complete;
  // Where `user` starts. They are the guest's data, and only a part is known in some entry code.
  std::optional<X86Registers> user_registers;
};

// Walks the stacks of one vCPU, in few reads: it remembers where the last ones lay.
class GuestStackWalker {
 public:
  GuestStackWalker();
  ~GuestStackWalker();

  // Replaces `stack`. Gives no frames for registers that are not this guest's, as a nested one's.
  void walk(const GuestUnwindPlan& plan, const VcpuState& vcpu, size_t max_frames,
            GuestStack& stack);

 private:
  std::unique_ptr<HeldMemory> memory_;
};

}  // namespace kvmprof
