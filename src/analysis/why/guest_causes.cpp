#include "kvmprof/analysis/why/guest_causes.h"

#include <ranges>

#include "kvmprof/analysis/samples/mode_labels.h"

#include "why/timed_names.h"
#include "why/wait_kinds.h"

namespace kvmprof::analysis {
namespace {

// All unnamed code of a file goes by the file's name.
std::string name_of_code(resolve::FunctionId id, resolve::Symbolizer& symbolizer) {
  const resolve::Function& function = symbolizer.function(id);
  if (function.has_label()) return std::string(symbolizer.name(id));
  if (!function.dso) return "[unknown]";
  return function.dso->starts_with('[') ? *function.dso : "[" + *function.dso + "]";
}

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

}  // namespace

void GuestCauses::on_sample(const resolve::ResolvedSample& sample) {
  const resolve::Task& task = sample.task;
  if (!task.vm || std::pair(task.vm->pid, task.vm->predecessors) != life_) return;
  if (task.guest_state == 0) {
    periods_[{task.guest_pid >= 0 ? task.comm : nullptr, task.guest_pid, sample.frame}] +=
        sample.period;
    return;
  }
  Sleepers& sleepers = sleeps_[{task.comm, task.guest_pid, task.guest_state, sample.stack}];
  sleepers.time += sample.period;
  sleepers.tids.insert(task.guest_tid);
  sleepers.has_run |= task.guest_switches > 0;
}

void GuestCauses::add_to(Diagnosis& diagnosis) const {
  add_code(diagnosis);
  add_waits(diagnosis);
}

// The exits tell how long the guest ran, and the samples how that divides.
void GuestCauses::add_code(Diagnosis& diagnosis) const {
  const uint64_t in_guest = diagnosis.time_in(VcpuPhase::Guest);
  double all = 0;
  for (const uint64_t period : std::views::values(periods_)) all += static_cast<double>(period);
  if (all == 0) {
    if (diagnosis.matters(in_guest)) diagnosis.unmeasured.push_back(Unmeasured::Code);
    return diagnosis.add({in_guest, Cause::Code{}});
  }

  resolve::Symbolizer& symbolizer = store_.symbolizer();
  std::map<std::string, Runner> runners;
  for (const auto& [run, period] : periods_) {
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
    if (!command.empty() && diagnosis.matters(runner.time)) {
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
  struct Group {
    Sleepers all;
    std::pair<uint64_t, int32_t> longest;  // its time and pid
    Cause::Wait wait;
  };
  std::map<std::pair<WaitKind, std::string>, Group> groups;  // by command, but all queue together
  std::set<int32_t> resting;
  for (const auto& [sleep, sleepers] : sleeps_) {
    Cause::Wait wait{.command = *sleep.comm, .pid = sleep.pid, .state = sleep.state};
    name_stack(sleep.stack, store_, wait);
    wait.kind = kind_of_wait(wait);
    const bool is_pool = may_be_normal(wait.kind) && sleepers.tids.size() > 1;
    if (wait.kind == WaitKind::Work || (is_pool && wait.kind != WaitKind::Stopped)) {
      resting.insert(sleepers.tids.begin(), sleepers.tids.end());
      continue;
    }
    Group& group = groups[{wait.kind, wait.kind == WaitKind::Vcpu ? "" : wait.command}];
    group.all.time += sleepers.time;
    group.all.tids.insert(sleepers.tids.begin(), sleepers.tids.end());
    group.all.has_run |= sleepers.has_run;
    if (const std::pair length(sleepers.time, sleep.pid); length > group.longest) {
      group.longest = length;
      group.wait = std::move(wait);
    }
  }
  for (auto& [all, longest, wait] : std::views::values(groups)) {
    // A busy guest always has a short queue, and one that lacks a host CPU has it for that reason.
    const uint64_t excused =
        diagnosis.time_in(VcpuPhase::Waiting) + diagnosis.time_in(VcpuPhase::Held);
    const bool is_queue = wait.kind == WaitKind::Vcpu;
    if (is_queue && all.time < excused + (diagnosis.vcpu_time() / 2)) continue;
    if (!diagnosis.matters(all.time)) continue;
    for (const int32_t tid : all.tids) resting.erase(tid);
    wait.tasks = all.tids.size();
    wait.has_run = all.has_run;
    diagnosis.add({all.time, std::move(wait)});
  }
  diagnosis.resting_tasks = resting.size();
}

}  // namespace kvmprof::analysis
