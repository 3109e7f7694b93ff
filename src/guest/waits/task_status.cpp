#include "waits/task_status.h"

#include "kvmprof/base/error.h"

namespace kvmprof::guest {
namespace {

// More than any task_struct has before its thread_struct.
constexpr uint32_t kMaxStatusSize = 16 << 10;

KernelField hull_of(std::initializer_list<KernelField> fields) {
  uint32_t start = UINT32_MAX;
  uint32_t end = 0;
  for (const KernelField field : fields) {
    if (field.size == 0) continue;
    start = std::min(start, field.offset);
    end = std::max(end, field.offset + field.size);
  }
  return {std::min(start, end), end - std::min(start, end)};
}

// Where a field lies in `part`, which is a hull of it.
KernelField within(KernelField part, KernelField field) {
  return field.size == 0 ? field : KernelField{field.offset - part.offset, field.size};
}

}  // namespace

SchedulerLayout::SchedulerLayout(const KernelTypes& types)
    : TaskListLayout(types),
      switch_frame(types),
      on_cpu(types.any_field("task_struct", {"on_cpu"})),
      sleeps(types.field("task_struct", "nvcsw")),
      preemptions(types.field("task_struct", "nivcsw")),
      started(types.field("task_struct", "start_time")),
      priority(types.field("task_struct", "prio")),
      runtime(types.field("task_struct", "se.sum_exec_runtime")),
      runtime_when_picked(types.field("task_struct", "se.prev_sum_exec_runtime")),
      run_delay(types.any_field("task_struct", {"sched_info.run_delay"})),
      arrived(types.any_field("task_struct", {"sched_info.last_arrival"})),
      queued(types.any_field("task_struct", {"sched_info.last_queued"})),
      activity{hull_of({state, on_cpu}), hull_of({sleeps, preemptions, started})},
      status(
          hull_of({tid, pid, comm, flags, state, exit_state, on_cpu, sleeps, preemptions, started,
                   priority, runtime, runtime_when_picked, run_delay, arrived, queued})) {
  if (state.size == 0 || status.size > kMaxStatusSize) fail("its task_struct is like no other");
}

TaskActivity TaskActivity::in(const std::array<Bytes, 2>& parts, const SchedulerLayout& layout) {
  const auto value = [&](size_t part, KernelField field) {
    return within(layout.activity[part], field).value_in(parts[part]);
  };
  const uint64_t state = value(0, layout.state);
  // Without `on_cpu`, any task that can run may be the one that does.
  return {.state = state,
          .is_on_cpu = layout.on_cpu.size != 0 ? value(0, layout.on_cpu) != 0 : state == 0,
          .sleeps = value(1, layout.sleeps),
          .preemptions = value(1, layout.preemptions),
          .started = value(1, layout.started)};
}

std::optional<TaskStatus> TaskStatus::read(const PhysicalMemory& memory, GuestPhysical task,
                                           const SchedulerLayout& layout) {
  constexpr uint64_t kKernelThread = 0x200000;
  constexpr int32_t kFirstFairPriority = 100;
  // A task_struct is in the direct map, and so in one piece of RAM.
  ByteBuffer bytes(layout.status.size);
  if (!memory.read(task + layout.status.offset, bytes)) return std::nullopt;
  const auto bytes_of = [&](KernelField field) {
    return within(layout.status, field).bytes_in(bytes);
  };
  const auto value = [&](KernelField field) {
    return within(layout.status, field).value_in(bytes);
  };
  const auto integer = [&](KernelField field) { return static_cast<int32_t>(value(field)); };

  const Bytes comm = bytes_of(layout.comm);
  TaskStatus status{
      .task = {integer(layout.pid), integer(layout.tid),
               std::string(ByteReader(comm).padded_string(std::min<size_t>(comm.size(), 256)))},
      .activity =
          TaskActivity::in({bytes_of(layout.activity[0]), bytes_of(layout.activity[1])}, layout),
      .state = state_letter(value(layout.state) | value(layout.exit_state)),
      .is_kernel_thread = (value(layout.flags) & kKernelThread) != 0,
      .runtime = value(layout.runtime)};
  const auto is_pid = [](int32_t id) { return id > 0 && id <= TaskLayout::kMostPids; };
  if (!is_pid(status.task.pid) || !is_pid(status.task.tid)) return std::nullopt;

  const uint64_t arrived = value(layout.arrived);
  if (arrived == 0) return status;
  // Only the fair class notes the runtime at which it picks a task. No stamp tells when a task went
  // to sleep, but for one on a clock that leaves out interrupts and differs between CPUs.
  const bool is_fair = integer(layout.priority) >= kFirstFairPriority;
  const uint64_t ran_until =
      arrived +
      (is_fair ? status.runtime - std::min(status.runtime, value(layout.runtime_when_picked)) : 0);
  status.run_delay = value(layout.run_delay);
  status.latest = std::max(ran_until, status.state == 'R' ? value(layout.queued) : 0);
  status.since = status.activity.is_on_cpu ? arrived : *status.latest;
  return status;
}

}  // namespace kvmprof::guest
