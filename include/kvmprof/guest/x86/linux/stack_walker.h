#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kvmprof/guest/modules/modules.h"
#include "kvmprof/guest/stacks/guest_unwind.h"
#include "kvmprof/guest/tasks/tasks.h"
#include "kvmprof/unwind/stop_reason.h"
#include "kvmprof/unwind/x86/registers.h"

namespace kvmprof::guest {

class HeldMemory;
class KernelRecognizer;
class LinuxCode;
class SwitchFrame;
class TaskTracker;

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

// What to learn of a held vCPU. Either may be null.
struct GuestPlans {
  std::shared_ptr<const GuestUnwindPlan> stacks;
  std::shared_ptr<GuestTaskReader> tasks;

  bool any() const { return stacks || tasks; }
  bool operator==(const GuestPlans&) const = default;
};

// Return addresses, after the address at which each part was interrupted.
struct GuestStack {
  std::vector<uint64_t> kernel;
  std::vector<uint64_t> user;
  unwind::StopReason stop = unwind::StopReason::Complete;
  // Where `user` starts. The values are the guest's data, and some entry code hides a part.
  std::optional<unwind::X86Registers> user_registers;
  // In place of `user`: the stack from their sp on.
  std::optional<Bytes> user_copy;
  bool copy_lacks_page = false;  // the copy ends at a page that is mapped, but not in RAM
  std::optional<CurrentTask> task;
};

// Walks the stacks of one vCPU, or of tasks that are on none, in few reads: it remembers where the
// last ones lay.
class GuestStackWalker {
 public:
  // With a `copy_size`, user stacks whose code can be named are copied instead of walked.
  explicit GuestStackWalker(size_t copy_size = 0);
  ~GuestStackWalker();

  // Replaces `stack`, whose copy lasts until the next call. Without a plan for stacks its only
  // frame is the vCPU's address. Registers of another guest, such as a nested one, give no frame.
  void walk(const GuestPlans& plans, const VcpuState& vcpu, size_t max_frames, GuestStack& stack);
  // The same for a task that is off its CPU, with a plan for Linux. The task may wake at any time,
  // so the result counts only if it has not. Without a reader of tasks it ends with the kernel.
  void walk(const GuestPlans& plans, const SwitchFrame& frame, GuestVirtual task, size_t max_frames,
            GuestStack& stack);
  // For after the vCPU was let go. Tells the MmListener what it lacks of the last walk's code.
  SampledMm account_for_code(uint64_t time);
  // Also for then: where the last walk's task is among cgroups, or empty. Lasts until the next
  // call.
  std::string_view cgroup_path();

 private:
  void walk_linux(const GuestPlans& plans, const LinuxKernel& kernel, const VcpuState& vcpu,
                  size_t max_frames, GuestStack& stack);
  void begin(const PhysicalMemory& memory, uint64_t situation, GuestStack& stack);
  void end(const GuestStack& stack);
  void add_user_stack(const PageTables& tables, const unwind::X86Registers& user, size_t max_frames,
                      GuestStack& stack);
  void copy_user_stack(const PageTables& tables, const unwind::X86Registers& user,
                       GuestStack& stack);

  size_t copy_size_;
  std::unique_ptr<HeldMemory> memory_;
  std::unique_ptr<KernelRecognizer> recognizer_;
  std::unique_ptr<TaskTracker> tasks_;
  ByteBuffer copy_;
};

}  // namespace kvmprof::guest
