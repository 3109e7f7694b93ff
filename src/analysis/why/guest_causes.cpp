#include "kvmprof/analysis/why/guest_causes.h"

#include <ranges>

#include "kvmprof/analysis/samples/code_name.h"
#include "kvmprof/analysis/samples/mode_labels.h"

#include "why/timed_names.h"
#include "why/wait_kinds.h"

namespace kvmprof::analysis {
namespace {

void name_stack(resolve::StackId stack, resolve::SymbolStore& store, Cause::Wait& wait) {
  resolve::Symbolizer& symbolizer = store.symbolizer();
  store.stacks().for_each_frame(stack, [&](resolve::FrameId frame) {
    const resolve::FunctionId function = symbolizer.site(frame).function;
    const bool in_kernel = symbolizer.function(function).mode == perfdata::CpuMode::GuestKernel;
    (in_kernel ? wait.kernel_stack : wait.user_stack).push_back(name_of_code(function, symbolizer));
  });
}

// What ran under one name.
struct Runner {
  uint64_t time = 0;
  std::map<int32_t, uint64_t> by_pid;
  std::map<std::string, uint64_t> by_function;
};

Cause cause_of(const std::string& command, const Runner& runner) {
  const auto most = std::ranges::max_element(runner.by_pid, {}, [](auto& it) { return it.second; });
  return {runner.time, Cause::Code{.command = command,
                                   .pid = command.empty() ? -1 : most->first,
                                   .functions = largest_first(runner.by_function)}};
}

// Waits of one kind. The stack with the most time speaks for all.
struct WaitGroup {
  void add(WaitGroup other) {
    time += other.time;
    tids.merge(other.tids);
    const bool has_run = wait.has_run || other.wait.has_run;
    if (std::pair(other.most, other.wait.pid) > std::pair(most, wait.pid)) {
      most = other.most;
      wait = std::move(other.wait);
    }
    wait.has_run = has_run;
  }

  uint64_t time = 0;
  std::set<int32_t> tids;
  uint64_t most = 0;
  Cause::Wait wait;
};

}  // namespace

bool GuestCauses::is_ours(const resolve::ResolvedSample& sample) const {
  const resolve::RecordedVm* const vm = sample.task.vm;
  const auto holds_sample = [&](perfdata::TimeSpan span) {
    return span.first <= sample.fields.time && sample.fields.time <= span.last;
  };
  return vm != nullptr && std::pair(vm->pid, vm->predecessors) == life_ &&
         (spans_.empty() || std::ranges::any_of(spans_, holds_sample));
}

void GuestCauses::on_sample(const resolve::ResolvedSample& sample) {
  const resolve::Task& task = sample.task;
  if (!is_ours(sample)) return;
  if (task.guest_state == 0) {
    periods_[sample.event][{task.guest_pid >= 0 ? task.comm : nullptr, task.guest_pid,
                            sample.frame}] += sample.period;
    return;
  }
  Sleepers& sleepers = sleeps_[{task.comm, task.guest_pid, task.guest_state, sample.stack}];
  sleepers.time += sample.period;
  sleepers.tids.insert(task.guest_tid);
  sleepers.has_run |= task.guest_switches > 0;
}

// Causes go by the innermost frames.
std::optional<resolve::Focus> GuestCauses::focus() {
  return resolve::Focus{
      .has_task = [this](const resolve::ResolvedSample& sample) { return is_ours(sample); },
      .has_code = [](const resolve::ResolvedSample&) { return true; },
      .has_outer_frames = false};
}

void GuestCauses::add_to(Diagnosis& diagnosis) const {
  add_code(diagnosis);
  add_waits(diagnosis);
}

// The exits or the counters tell how long the guest ran, and the samples of the first event that
// has any how that divides.
void GuestCauses::add_code(Diagnosis& diagnosis) const {
  const uint64_t in_guest = diagnosis.time_in(VcpuPhase::Guest);
  const std::map<Run, uint64_t> none;
  const auto& periods = periods_.empty() ? none : periods_.begin()->second;
  double all = 0;
  for (const uint64_t period : std::views::values(periods)) all += static_cast<double>(period);
  if (all == 0) {
    const Cause unknown{in_guest, Cause::Code{}};
    if (diagnosis.matters(unknown)) diagnosis.unmeasured.push_back(Unmeasured::Code);
    return diagnosis.add(unknown);
  }

  resolve::Symbolizer& symbolizer = store_.symbolizer();
  std::map<std::string, Runner> runners;
  for (const auto& [run, period] : periods) {
    const resolve::FunctionId function = symbolizer.site(run.frame).function;
    const perfdata::CpuMode mode = symbolizer.function(function).mode;
    const std::string name = name_of_code(function, symbolizer);
    if (mode == perfdata::CpuMode::GuestKernel && is_idle_loop(name)) continue;
    const auto time =
        static_cast<uint64_t>(static_cast<double>(in_guest) * (static_cast<double>(period) / all));
    Runner& runner = runners[run.comm ? *run.comm : ""];
    runner.time += time;
    runner.by_pid[run.pid] += time;
    runner.by_function[std::string(label_of(mode).tag) + name] += time;
  }
  Runner others;
  for (const auto& [command, runner] : runners) {
    if (!command.empty() && diagnosis.matters(cause_of(command, runner))) {
      diagnosis.add(cause_of(command, runner));
      continue;
    }
    others.time += runner.time;
    for (const auto& [function, time] : runner.by_function) others.by_function[function] += time;
  }
  diagnosis.add(cause_of("", others));
}

void GuestCauses::add_waits(Diagnosis& diagnosis) const {
  if (sleeps_.empty()) diagnosis.unmeasured.push_back(Unmeasured::Waits);
  // By command, but all that wait for a vCPU are in one queue. Those without one come first.
  std::map<std::pair<WaitKind, std::optional<std::string>>, WaitGroup> groups;
  std::set<int32_t> resting;
  for (const auto& [sleep, sleepers] : sleeps_) {
    resting.insert(sleepers.tids.begin(), sleepers.tids.end());
    Cause::Wait wait{.command = *sleep.comm,
                     .pid = sleep.pid,
                     .state = sleep.state,
                     .has_run = sleepers.has_run};
    name_stack(sleep.stack, store_, wait);
    const WaitKind kind = wait.kind = kind_of_wait(wait);
    const bool is_pool =
        may_be_normal(kind) && kind != WaitKind::Stopped && sleepers.tids.size() > 1;
    if (kind == WaitKind::Work || is_pool) continue;
    WaitGroup& group =
        groups[{kind, kind == WaitKind::Vcpu ? std::nullopt : std::optional(wait.command)}];
    group.add({sleepers.time, sleepers.tids, sleepers.time, std::move(wait)});
  }
  // A busy guest always has a short queue, and one that lacks a host CPU has it for that reason.
  const uint64_t usual_queue = (diagnosis.vcpu_time() / 2) + diagnosis.time_in(VcpuPhase::Waiting) +
                               diagnosis.time_in(VcpuPhase::Held);
  while (!groups.empty()) {
    auto last = groups.extract(std::prev(groups.end()));
    const auto& [kind, command] = last.key();
    WaitGroup& group = last.mapped();
    if (kind == WaitKind::Vcpu && group.time < usual_queue) continue;
    group.wait.tasks = group.tids.size();
    if (const Cause cause{group.time, group.wait}; diagnosis.matters(cause)) {
      diagnosis.add(cause);
      for (const int32_t tid : group.tids) resting.erase(tid);
    } else if (command && !may_be_normal(kind)) {
      groups[{kind, std::nullopt}].add(std::move(group));
    }
  }
  diagnosis.resting_tasks = resting.size();
}

}  // namespace kvmprof::analysis
