#include "steal/scheduler_events.h"

#include "kvmprof/base/error.h"

namespace kvmprof::record {
namespace {

// sched_switch has a bit for each letter of ps(1), and the next one for a preemption.
constexpr uint64_t kSleepingStates = 0xff;
constexpr uint64_t kTracedState = 0x8;

int32_t id_in(const perfdata::TracepointField& field, const perfdata::Sample& sample) {
  return static_cast<int32_t>(field.read(sample.raw).value_or(UINT32_MAX));
}

HostThread thread_in(const perfdata::TracepointField& tid, const perfdata::TracepointText& comm,
                     const perfdata::Sample& sample) {
  HostThread thread{.tid = id_in(tid, sample)};
  comm.read(sample.raw).copy(thread.comm.data(), thread.comm.size() - 1);
  return thread;
}

}  // namespace

std::optional<SchedulerEvents> SchedulerEvents::of(const events::EventPlan& plan,
                                                   const perfdata::Metadata& metadata) {
  const auto switches = plan.event_with(events::EventRole::CpuSwitch);
  const auto wakeups = plan.event_with(events::EventRole::Wakeup);
  const auto migrations = plan.event_with(events::EventRole::Migration);
  if (!switches || !wakeups || !migrations) return std::nullopt;

  const perfdata::TracepointFormats formats(metadata.tracing_data);
  const auto required = [&](const auto& found, size_t event, const char* name) {
    if (!found) fail("this kernel's {} has no field {}", plan.events[event].name, name);
    return *found;
  };
  const auto field = [&](size_t event, const char* name) {
    return required(formats.field(plan.events[event].attr, name), event, name);
  };
  const auto comm = [&](const char* name) {
    return required(formats.text_field(plan.events[*switches].attr, name), *switches, name);
  };
  SchedulerEvents events;
  events.switches_ = *switches;
  events.previous_tid_ = field(*switches, "prev_pid");
  events.previous_comm_ = comm("prev_comm");
  events.previous_state_ = field(*switches, "prev_state");
  events.next_tid_ = field(*switches, "next_pid");
  events.next_comm_ = comm("next_comm");
  events.wakeups_ = {*wakeups, field(*wakeups, "pid"), field(*wakeups, "target_cpu")};
  events.migrations_ = {*migrations, field(*migrations, "pid"), field(*migrations, "dest_cpu")};
  return events;
}

std::optional<SchedulerStep> SchedulerEvents::decode(size_t event,
                                                     const perfdata::Sample& sample) const {
  using enum SchedulerStep::Kind;
  using enum SchedulerStep::Leaves;
  if (event == switches_) {
    const uint64_t state = previous_state_.read(sample.raw).value_or(0) & kSleepingStates;
    SchedulerStep step{.time = sample.time,
                       .cpu = sample.cpu,
                       .kind = Switch,
                       .thread = thread_in(previous_tid_, previous_comm_, sample),
                       .next = thread_in(next_tid_, next_comm_, sample)};
    step.thread.pid = sample.pid;
    if (state == 0) step.leaves = Runnable;
    if (state == kTracedState) step.leaves = Traced;
    return step;
  }
  const Move& move = event == wakeups_.event ? wakeups_ : migrations_;
  if (event != move.event) return std::nullopt;
  return SchedulerStep{.time = sample.time,
                       .cpu = id_in(move.cpu, sample),
                       .kind = event == wakeups_.event ? Wakeup : Migration,
                       .thread = {.tid = id_in(move.tid, sample)}};
}

}  // namespace kvmprof::record
