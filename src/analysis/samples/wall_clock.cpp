#include "kvmprof/analysis/samples/wall_clock.h"

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/format/clock_event.h"
#include "kvmprof/perfdata/header/off_cpu_events.h"

namespace kvmprof::analysis {

WallClock::WallClock(resolve::SymbolStore& store, std::vector<bool>& chosen, Threads threads)
    : store_(store), threads_(threads) {
  const std::vector<perfdata::Event>& events = store.metadata().events;
  bool has_clock = false;
  bool has_waits = false;
  for (size_t index = 0; index < events.size(); ++index) {
    const perfdata::Event& event = events[index];
    if (!chosen[index]) continue;
    if (perfdata::is_off_cpu_event(event)) {
      has_waits = true;
      has_guest_waits_ |= event.name == perfdata::kGuestOffCpuEvent;
    } else if (perfdata::is_clock_event(event.attr) && !std::exchange(has_clock, true)) {
      clock_ = index;
    } else {
      chosen[index] = false;
    }
  }
  if (!has_waits) fail("--wall-clock needs an event of waiting time; record with --off-cpu");
  // A cycle has no fixed length, and a sample's period follows a rate only for a busy thread.
  if (!has_clock) {
    fail(
        "--wall-clock needs running time from a clock, which cycles and other counts cannot give; "
        "record with --off-cpu -e cpu-clock");
  }
}

bool WallClock::counts(const resolve::ResolvedSample& sample, bool is_selected) {
  if (!has_guest_waits_) return true;
  if (is_selected && !is_wait(sample.event) && sample.task.vm) {
    in_guests_ += sample.period;
    if (sample.task.guest_tid < 0) in_unknown_tasks_ += sample.period;
  }
  // Nothing stands for the halts of a guest whose tasks are unknown.
  if (!is_wait(sample.event) || sample.task.vm || !sample.task.owner ||
      !sample.task.owner->has_waits || !is_halt(sample))
    return true;
  if (is_selected) halted_ += sample.period;
  return false;
}

// A vCPU's other waits, as for a host CPU or a page, are no task's in the guest's eyes. Without the
// kernel's names, they cannot be told from halts.
bool WallClock::is_halt(const resolve::ResolvedSample& sample) {
  resolve::Symbolizer& symbolizer = store_.symbolizer();
  bool halts = false;
  bool has_names = false;
  store_.stacks().for_each_frame(sample.stack, [&](resolve::FrameId frame) {
    if (store_.stacks().frames[frame].mode != perfdata::CpuMode::Kernel) return;
    const std::string_view name = symbolizer.function(symbolizer.site(frame).function).symbol;
    has_names |= !name.empty();
    halts |= name == "kvm_vcpu_block" || name == "kvm_vcpu_halt";
  });
  return has_names ? halts : store_.vm_lives().runs_vcpu(sample.fields.tid);
}

Name WallClock::name_of_thread(const resolve::ResolvedSample& sample) {
  const resolve::Task& task = sample.task;
  const int32_t tid = task.vm ? task.guest_tid : sample.fields.tid;
  resolve::CommHistory& comms = store_.comm_history();
  if (threads_ == Threads::ByCommand || tid < 0 || (!task.vm && comms.is_placeholder(task.comm)))
    return task.comm;
  Name& name = thread_names_[{task.comm, tid}];
  if (!name) name = comms.intern(fmt::format("{}/{}", *task.comm, tid));
  return name;
}

void WallClock::note_gaps() const {
  using enum perfdata::AttrFlag;
  const perfdata::Event& clock = store_.metadata().events[clock_];
  if (clock.attr.has(ExcludeUser) || clock.attr.has(ExcludeKernel) || clock.attr.has(ExcludeHost)) {
    store_.diagnostics().count(kClockLeavesOutTime, printable(clock.name));
  }
  constexpr double kNanosecondsPerSecond = 1e9;
  if (halted_ > 0) {
    store_.diagnostics().count(kHaltsLeftOut, static_cast<double>(halted_) / kNanosecondsPerSecond);
  }
  if (const double share = percent(in_unknown_tasks_, in_guests_); share >= 50)
    store_.diagnostics().count(kRunningTasksUnknown, share);
}

}  // namespace kvmprof::analysis
