#include "waits/task_finder.h"

#include "kvmprof/base/text.h"
#include "kvmprof/guest/guest_counters.h"

#include "memory/recent_pages.h"

namespace kvmprof::guest {

TaskFinder::TaskFinder(std::shared_ptr<const LinuxKernel> kernel, size_t copy_size,
                       Diagnostics& diagnostics)
    : kernel_(std::move(kernel)),
      layout_(KernelTypes(*kernel_)),
      first_task_(find_first_task(*kernel_, layout_)),
      scheduler_(*kernel_),
      walker_(copy_size),
      diagnostics_(diagnostics) {}

bool TaskFinder::list(std::vector<TaskPlace>& tasks) {
  constexpr int kAttempts = 3;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const RecentPages memory(*kernel_->memory, SIZE_MAX);
    StructReader reader(memory, *kernel_);
    TaskList list(reader, layout_);
    tasks.clear();
    list.for_each_process(first_task_, [&](GuestVirtual leader) {
      list.for_each_thread(leader, [&](GuestVirtual task) {
        if (const auto in_ram = reader.physical_of(task)) tasks.push_back({task, *in_ram});
      });
    });
    if (tasks.size() > kMaxTasks) {
      tasks.resize(kMaxTasks);
      break;
    }
    if (list.is_whole()) return true;
  }
  diagnostics_.count(kTaskListDamaged);
  return false;
}

bool TaskFinder::walk(const GuestPlans& plans, TaskPlace task, TaskStatus& status,
                      size_t max_frames, GuestStack& stack) {
  constexpr int kTries = 2;
  for (int tries = 0; tries < kTries && !status.activity.is_on_cpu && !status.has_exited();
       ++tries) {
    walker_.walk(plans, layout_.switch_frame, task.address, max_frames, stack);
    ++walks_;
    const std::optional<TaskStatus> after = status_of(task);
    const bool is_there = after && after->is_same_task(status);
    if (is_there && after->activity == status.activity) {
      unfinished_ += stack.stop != unwind::StopReason::Complete ? 1 : 0;
      return true;
    }
    ++dropped_;
    if (!is_there) break;
    status = *after;
  }
  return false;
}

void TaskFinder::note_shortfalls() const {
  if (percent(dropped_, walks_) >= 1) diagnostics_.count(kWaitsChanged, dropped_, walks_);
  if (percent(unfinished_, walks_) >= 1) diagnostics_.count(kWaitsUnfinished, unfinished_, walks_);
}

}  // namespace kvmprof::guest
