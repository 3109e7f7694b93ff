#pragma once

#include <optional>
#include <string>

#include "kvmprof/guest/tasks/tasks.h"

#include "tasks/task_list.h"
#include "x86/linux/switch_frame.h"

namespace kvmprof::guest {

// Where the scheduler keeps its accounts of a task. Throws Error.
struct SchedulerLayout : TaskListLayout {
  explicit SchedulerLayout(const KernelTypes& types);

  SwitchFrame switch_frame;
  // All of task_struct. Only a kernel for several CPUs has `on_cpu`.
  KernelField on_cpu, sleeps, preemptions, started, priority, runtime, runtime_when_picked;
  KernelField run_delay, arrived, queued;  // with CONFIG_SCHED_INFO
  // The parts of task_struct that hold a TaskActivity, and the one that holds a TaskStatus.
  std::array<KernelField, 2> activity;
  KernelField status;
};

// While this stays the same and is off a CPU, so does the task's stack.
struct TaskActivity {
  // From the parts that `layout.activity` lists.
  static TaskActivity in(const std::array<Bytes, 2>& parts, const SchedulerLayout& layout);

  uint64_t switches() const { return sleeps + preemptions; }
  bool operator==(const TaskActivity&) const = default;

  uint64_t state = 0;
  bool is_on_cpu = false;
  uint64_t sleeps = 0;
  uint64_t preemptions = 0;
  uint64_t started = 0;  // a later task in the same memory may well have the same counts
};

// A task at one moment. Times are nanoseconds by the guest's scheduler.
struct TaskStatus {
  // Nothing for what cannot be a task.
  static std::optional<TaskStatus> read(const PhysicalMemory& memory, GuestPhysical task,
                                        const SchedulerLayout& layout);

  // The memory of one task serves the next, and so may its tid.
  bool is_same_task(const TaskStatus& other) const {
    return task.tid == other.task.tid && activity.started == other.activity.started;
  }
  bool has_exited() const { return state == 'Z' || state == 'X'; }
  bool is_idle_kernel_thread() const { return is_kernel_thread && state != 'R' && state != 'D'; }

  CurrentTask task;
  TaskActivity activity;
  char state = 'R';
  bool is_kernel_thread = false;
  uint64_t runtime = 0;
  // These three are known only where the kernel keeps sched_info.
  std::optional<uint64_t> run_delay;  // all waits for a CPU that are over
  std::optional<uint64_t> since;      // when the task last got, left or began to wait for a CPU
  std::optional<uint64_t> latest;     // the scheduler's clock has come at least this far
};

}  // namespace kvmprof::guest
