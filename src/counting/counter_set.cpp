#include "counter_set.h"

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/counting/counting_counters.h"
#include "kvmprof/events/events_counters.h"
#include "kvmprof/kvm/discover/vm_helpers.h"

#include "cpu_blocks.h"

namespace kvmprof::counting {
namespace {

// A VM that ends takes its counters along, so they are read this often, in nanoseconds.
constexpr uint64_t kTallyInterval = 1'000'000'000;

bool is_alive(int tid) {
  const std::string stat = try_read_file(fmt::format("/proc/{}/stat", tid)).value_or("");
  const size_t name_end = stat.rfind(')');
  return name_end != std::string::npos && !stat.substr(name_end).starts_with(") Z");
}

std::string name_of(const kvm::Vm& vm) { return vm.name.empty() ? vm.program : vm.name; }

events::Targets every_thread() {
  events::Targets targets;
  for (const int pid : list_numbered_entries("/proc")) targets.processes[pid].may_be_refused = true;
  events::add_new_threads(targets);
  return targets;
}

void fill_time_rows(analysis::CountTable& table,
                    const std::optional<analysis::CountTable::CommandTimes>& times) {
  using enum analysis::CountOrigin;
  for (analysis::CountRow& row : table.blocks.front().rows) {
    if (row.origin != DurationTime && row.origin != UserTime && row.origin != SystemTime) continue;
    const uint64_t time = row.origin == DurationTime ? table.elapsed
                          : !times                   ? 0
                          : row.origin == UserTime   ? times->user
                                                     : times->system;
    row.raw = {time, time, time};
    row.sources = 1;
  }
}

}  // namespace

CounterSet::CounterSet(const CountPlan& plan, const CountSettings& settings,
                       std::optional<int> command_pid, Diagnostics& diagnostics)
    : plan_(plan), settings_(settings), diagnostics_(diagnostics), groups_on_(plan.groups.size()) {
  const VmSelectors& names = settings.targets.vms;
  if (names.empty()) {
    attach_to_targets(command_pid);
    return;
  }
  const std::vector<kvm::Vm> vms = kvm::find_target_vms(names, true, diagnostics);
  kvm::VmHelpers helpers = kvm::find_vm_helpers();
  for (const kvm::Vm& vm : vms) attach_to_vm(vm, helpers[vm.pid]);
  vm_monitor_.emplace(names, vms);
  follow_vms();  // the first look takes longest, and would delay the first interval
}

CounterSet::Place& CounterSet::add_place(int id, std::string label) {
  return places_.emplace_back(Place{.counters = {plan_, id, std::move(label)}, .start = elapsed_});
}

void CounterSet::attach_to_targets(std::optional<int> command_pid) {
  events::TargetSettings chosen = settings_.targets;
  chosen.follow_children = chosen.follow_children.value_or(true);
  chosen.all_cpus |= plan_.on_whole_cpus;
  const events::Targets targets = events::find_targets(chosen, command_pid, diagnostics_);
  using enum events::Targets::Kind;
  if (targets.kind == RunningThreads && !chosen.cpus.empty()) diagnostics_.count(kCpusIgnored);
  if (settings_.aggregation == analysis::Aggregation::Thread)
    return attach_to_each_thread(targets.kind == Cpus ? every_thread() : targets);
  if (targets.kind == RunningThreads)
    return add_place(0, "").counters.attach_to_threads(targets, diagnostics_);
  if (targets.kind == Command) {
    waits_for_exec_ = settings_.delay.count() == 0;
    if (!add_place(0, "").counters.attach_to_thread(*command_pid, waits_for_exec_))
      fail_errno("cannot count the command");
    return;
  }
  for (const CpuBlock& block : group_cpus(targets.cpus, settings_.aggregation)) {
    Place& place = add_place(block.cpus.front(), block.label);
    for (const int cpu : block.cpus) place.counters.attach_to_cpu(cpu);
  }
}

void CounterSet::attach_to_each_thread(const events::Targets& targets) {
  size_t refused = 0;
  for (const events::TargetThread& thread : targets.threads) {
    if (!thread.sampled) continue;
    const std::string comm = try_read_file(fmt::format("/proc/{}/comm", thread.tid)).value_or("");
    Place& place = add_place(thread.tid, comm.substr(0, comm.size() - 1));
    if (place.counters.attach_to_thread(thread.tid)) continue;
    const bool is_refused = errno != ESRCH;
    places_.pop_back();
    if (is_refused && !thread.may_be_refused) fail_for_refused_thread(thread.tid);
    if (is_refused) ++refused;
  }
  if (places_.empty()) fail("the threads to count have already ended");
  if (refused > 0) diagnostics_.count(events::kThreadsRefused, refused);
}

void CounterSet::attach_to_vm(const kvm::Vm& vm, const std::vector<int>& helpers) {
  events::Targets targets;
  targets.follow_children = settings_.targets.follow_children.value_or(true);
  targets.processes[vm.pid] = {};
  for (const int pid : helpers) targets.processes[pid].may_be_refused = true;
  events::add_new_threads(targets);
  Place& place = add_place(vm.pid, name_of(vm));
  try {
    place.counters.attach_to_threads(targets, diagnostics_);
  } catch (const Error& error) {
    places_.pop_back();
    // At the start, only a VM that has just ended is no reason to fail.
    if (!vm_monitor_ && ProcessStatus(vm.pid).has_mm()) throw;
    return diagnostics_.count(kVmNotCounted, name_of(vm), error.what());
  }
  place.pid = vm.pid;
  if (!settings_.counts_nothing) {
    place.tally.emplace(vm.pid, settings_.kvm_counters, kvm_statistics_, diagnostics_);
    for (const int pid : helpers) place.tally->add_helper(pid);
  }
  advance_clock();
  place.start = elapsed_;
  place.counters.switch_groups(groups_on_);
}

// No thread of the VMM starts such a kernel thread, so it inherits no counters.
void CounterSet::attach_to_new_helpers(const std::map<int, std::vector<int>>& helpers) {
  for (Place& place : places_) {
    const auto own = helpers.find(place.pid);
    if (own == helpers.end() || !place.tally) continue;
    for (const int pid : own->second) {
      if (place.tally->add_helper(pid) && !place.counters.attach_to_thread(pid) && errno != ESRCH)
        diagnostics_.count(events::kThreadsRefused, 1);
    }
    place.counters.switch_groups(groups_on_);
  }
}

void CounterSet::advance_clock() {
  const uint64_t now = clock_time(CLOCK_MONOTONIC);
  if (is_counting_) elapsed_ += now - last_time_;
  last_time_ = now;
}

void CounterSet::advance_tallies() {
  for (Place& place : places_) {
    if (place.tally && !place.end) place.tally->advance(is_counting_);
  }
  last_tally_time_ = clock_time(CLOCK_MONOTONIC);
}

void CounterSet::start() {
  if (!waits_for_exec_) {
    switch_events("", true);
    return;
  }
  groups_on_.assign(groups_on_.size(), true);
  advance_clock();
  is_counting_ = true;
}

bool CounterSet::switch_events(std::string_view name, bool on) {
  bool is_known = name.empty();
  for (size_t index = 0; index < plan_.groups.size(); ++index) {
    const bool is_meant =
        std::ranges::any_of(plan_.groups[index].members, [&](const PlannedCounter& member) {
          return name.empty() || plan_.rows[member.row].name == name;
        });
    if (is_meant) groups_on_[index] = on;
    is_known |= is_meant;
  }
  if (!is_known) return false;
  advance_tallies();
  for (const Place& place : places_) place.counters.switch_groups(groups_on_);
  advance_clock();
  is_counting_ = on || std::count(groups_on_.begin(), groups_on_.end(), true) > 0;
  return true;
}

void CounterSet::follow_vms() {
  if (!vm_monitor_) return;
  if (clock_time(CLOCK_MONOTONIC) - last_tally_time_ >= kTallyInterval) advance_tallies();
  const kvm::VmMonitor::VmChanges changes = vm_monitor_->poll();
  for (Place& place : places_) {
    if (std::ranges::count(changes.ended, place.pid) == 0) continue;
    if (place.tally) place.tally->advance(is_counting_);
    place.counters.close();
    advance_clock();
    place.end = elapsed_;
    place.pid = 0;
    diagnostics_.count(kVmEndedWhileCounted, place.counters.read().label);
  }
  if (changes.started.empty() && changes.helpers.empty()) return;
  kvm::VmHelpers helpers = kvm::find_vm_helpers();
  attach_to_new_helpers(helpers);
  for (const kvm::Vm& vm : changes.started) attach_to_vm(vm, helpers[vm.pid]);
}

bool CounterSet::targets_have_ended() const {
  const events::TargetSettings& targets = settings_.targets;
  if (vm_monitor_)
    return !vm_monitor_->sees_any_vm() && std::ranges::none_of(targets.vms, &VmSelector::is_all);
  const auto has_a_thread = [](int pid) { return std::ranges::any_of(threads_of(pid), is_alive); };
  return !(targets.pids.empty() && targets.tids.empty()) &&
         std::ranges::none_of(targets.pids, has_a_thread) &&
         std::ranges::none_of(targets.tids, is_alive);
}

analysis::CountTable CounterSet::read(
    std::optional<analysis::CountTable::CommandTimes> command_times) {
  if (is_counting_) advance_tallies();
  advance_clock();
  analysis::CountTable table{.elapsed = elapsed_};
  for (Place& place : places_) {
    analysis::CountBlock& block = table.blocks.emplace_back(place.counters.read());
    block.elapsed = place.end.value_or(elapsed_) - place.start;
    if (place.tally) place.tally->add_rows(block);
  }
  if (!table.blocks.empty()) fill_time_rows(table, command_times);
  const events::TargetSettings& targets = settings_.targets;
  if (!plan_.on_whole_cpus && settings_.aggregation == analysis::Aggregation::Whole &&
      targets.pids.empty() && targets.tids.empty()) {
    table.command_times = command_times;
  }
  return table;
}

}  // namespace kvmprof::counting
