#pragma once

#include <vector>

#include "kvmprof/guest/x86/linux/stack_walker.h"

#include "waits/scheduler_code.h"
#include "waits/task_status.h"

namespace kvmprof::guest {

struct TaskPlace {
  GuestVirtual address;
  GuestPhysical in_ram;
};

// Finds one kernel's tasks, and the stacks of those that are off their CPUs, while the guest runs.
class TaskFinder {
 public:
  static constexpr size_t kMaxTasks = 1 << 16;

  // Throws Error. `copy_size` is that of a GuestStackWalker.
  TaskFinder(std::shared_ptr<const LinuxKernel> kernel, size_t copy_size, Diagnostics& diagnostics);

  const LinuxKernel& kernel() const { return *kernel_; }
  const SchedulerLayout& layout() const { return layout_; }
  const SchedulerCode& scheduler() const { return scheduler_; }
  GuestStackWalker& walker() { return walker_; }

  // All but the CPUs' idle tasks. False when some may be missing.
  bool list(std::vector<TaskPlace>& tasks);
  std::optional<TaskStatus> status_of(TaskPlace task) const {
    return TaskStatus::read(*kernel_->memory, task.in_ram, layout_);
  }
  // Whether `stack` is that of the task as `status` has it, which must have been read just before.
  // A task that ran meanwhile gets a second try, and `status` is brought up to date.
  bool walk(const GuestPlans& plans, TaskPlace task, TaskStatus& status, size_t max_frames,
            GuestStack& stack);
  // Counts the walks that were dropped or unfinished so far, if they are worth a word.
  void note_shortfalls() const;

 private:
  std::shared_ptr<const LinuxKernel> kernel_;
  SchedulerLayout layout_;
  GuestVirtual first_task_;
  SchedulerCode scheduler_;
  GuestStackWalker walker_;
  Diagnostics& diagnostics_;
  uint64_t walks_ = 0;
  uint64_t dropped_ = 0;
  uint64_t unfinished_ = 0;
};

}  // namespace kvmprof::guest
