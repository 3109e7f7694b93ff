// One look at all tasks, for commands that show a guest as it is now.
#include "kvmprof/guest/guest_counters.h"
#include "kvmprof/guest/waits/waiting_tasks.h"

#include "waits/task_finder.h"

namespace kvmprof::guest {
namespace {

// Shows `visit` each task that has not exited, and its stack, which has no frames if it is unknown.
void visit_tasks(TaskFinder& finder, const GuestPlans& plans, size_t max_frames,
                 const auto& visit) {
  std::vector<TaskPlace> tasks;
  finder.list(tasks);
  GuestStack stack;
  for (const TaskPlace task : tasks) {
    std::optional<TaskStatus> status = finder.status_of(task);
    if (!status) continue;
    if (!finder.walk(plans, task, *status, max_frames, stack)) stack = {};
    if (!status->has_exited()) visit(*status, stack);
  }
}

}  // namespace

size_t survey_tasks(std::shared_ptr<const LinuxKernel> kernel, const GuestPlans& plans,
                    const WaitSettings& settings, uint64_t time, WaitListener& listener,
                    Diagnostics& diagnostics) {
  TaskFinder finder(std::move(kernel), settings.copy_size, diagnostics);
  constexpr size_t kMostCopiedBytes = size_t{256} << 20;
  size_t running = 0;
  size_t copied = 0;
  visit_tasks(finder, plans, settings.max_frames, [&](const TaskStatus& status, GuestStack& stack) {
    if (status.is_idle_kernel_thread() && !settings.idle_kernel_threads) return;
    running += status.activity.is_on_cpu ? 1 : 0;
    copied += stack.user_copy.value_or(Bytes()).size();
    if (stack.user_copy && copied > kMostCopiedBytes) {
      diagnostics.count(kTooManyStackCopies, kMostCopiedBytes >> 20);
      stack.user_copy.reset();
    }
    const bool has_code = stack.task.has_value();
    stack.task = status.task;
    finder.scheduler().drop_switching_frames(stack.kernel);
    listener.add_sample({.stack = stack,
                         .state = status.activity.is_on_cpu ? '\0' : status.state,
                         .waited = 1,
                         .mm = has_code ? finder.walker().account_for_code(time).number : 0},
                        time);
  });
  finder.note_shortfalls();
  return running;
}

std::map<int32_t, TaskWait> read_task_waits(const std::shared_ptr<const LinuxKernel>& kernel,
                                            const GuestModules& modules, Diagnostics& diagnostics) {
  constexpr size_t kFramesToChannel = 32;
  const auto plan =
      std::make_shared<GuestUnwindPlan>(kernel->memory, kernel, modules, GuestUnwind::Auto);
  if (plan->method() == GuestUnwind::Scan) diagnostics.count(kDumpedStacksGuessed);
  TaskFinder finder(kernel, 0, diagnostics);
  std::map<int32_t, TaskWait> waits;
  std::map<int32_t, uint64_t> beginnings;
  uint64_t now = 0;
  visit_tasks(finder, {.stacks = plan}, kFramesToChannel,
              [&](const TaskStatus& status, const GuestStack& stack) {
                TaskWait& wait = waits[status.task.tid] = {.state = status.state};
                if (status.state != 'R')
                  wait.channel = finder.scheduler().wait_channel(stack.kernel);
                if (status.since) beginnings[status.task.tid] = *status.since;
                now = std::max(now, status.latest.value_or(0));
              });
  for (const auto& [tid, since] : beginnings) {
    waits[tid].duration = std::chrono::nanoseconds(std::min<uint64_t>(now - since, INT64_MAX));
  }
  return waits;
}

}  // namespace kvmprof::guest
