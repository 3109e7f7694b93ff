#include "kvmprof/kvm/discover/vm_monitor.h"

#include <algorithm>
#include <utility>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/kvm/discover/vm_helpers.h"
#include "kvmprof/kvm/kvm_counters.h"

namespace kvmprof::kvm {
namespace {

constexpr std::chrono::milliseconds kScanInterval{400};
// Where /proc is large or slow, polls are further apart, so that they take this part of a CPU.
constexpr int kTimePerScanTime = 200;
constexpr std::chrono::seconds kLongestScanInterval{2};
constexpr std::chrono::seconds kLongestPause{8};

}  // namespace

bool is_among(const Vm& vm, const VmSelectors& names) {
  return std::ranges::any_of(names, [&](const VmSelector& name) { return is_selected(vm, name); });
}

std::vector<Vm> find_target_vms(const VmSelectors& names, bool may_wait, Diagnostics& diagnostics) {
  if (!std::ranges::all_of(names, &VmSelector::is_all) || !may_wait) return select_vms(names);
  return find_awaited_vms(names, diagnostics);
}

std::vector<Vm> find_awaited_vms(const VmSelectors& names, Diagnostics& diagnostics) {
  RunningVms running = find_running_vms();
  for (const VmSelector& name : names) {
    if (std::ranges::any_of(running.vms, [&](const Vm& vm) { return is_selected(vm, name); }))
      continue;
    name.is_all() ? diagnostics.count(kNoVmYet) : diagnostics.count(kVmNotHereYet, name.text());
    if (running.uninspected > 0) diagnostics.count(kVmsMayBeHidden, running.blind_spot());
  }
  std::erase_if(running.vms, [&](const Vm& vm) { return !is_among(vm, names); });
  return std::move(running.vms);
}

VmMonitor::VmMonitor(VmSelectors names, const std::vector<Vm>& running)
    : names_(std::move(names)), running_(running) {
  if (names_.empty()) return;
  // The caller has just examined all processes, so they pass for old, and are due at spread times.
  const Clock::time_point now = Clock::now();
  for (const int pid : list_numbered_entries("/proc")) {
    Candidate& candidate = processes_[pid] = {
        .first_seen = now - kLongestPause,
        .next_poll = now + kScanInterval * (1 + pid % (kLongestPause / kScanInterval))};
    // Most processes are kernel threads. Better to rule them out now than while the guests are
    // measured.
    if (classify_kthread(pid)) candidate.next_poll = Clock::time_point::max();
  }
}

VmMonitor::VmChanges VmMonitor::poll() {
  VmChanges changes;
  const Clock::time_point now = Clock::now();
  if (names_.empty() || now < next_poll_) return changes;
  const uint64_t cpu_time_before = clock_time(CLOCK_THREAD_CPUTIME_ID);

  std::erase_if(running_, [&](const Vm& vm) {
    if (ProcessStatus(vm.pid).has_mm()) return false;
    changes.ended.push_back(vm.pid);
    return true;
  });
  const std::vector<int> pids = list_numbered_entries("/proc");
  std::erase_if(processes_,
                [&](const auto& entry) { return !std::ranges::binary_search(pids, entry.first); });
  for (const int pid : pids) {
    Candidate& candidate = processes_.try_emplace(pid, Candidate{now, now}).first->second;
    if (now >= candidate.next_poll) examine(pid, candidate, changes);
  }
  if (std::exchange(saw_new_helper_, false) || !changes.started.empty())
    changes.helpers = helpers_of(running_, find_vm_helpers());
  const std::chrono::nanoseconds cost(clock_time(CLOCK_THREAD_CPUTIME_ID) - cpu_time_before);
  next_poll_ = now + std::clamp<Clock::duration>(cost * kTimePerScanTime, kScanInterval,
                                                 kLongestScanInterval);
  return changes;
}

// False for a process with memory, which may yet become a VM.
bool VmMonitor::classify_kthread(int pid) {
  if (ProcessStatus(pid).has_mm()) return false;
  saw_new_helper_ |= is_vm_helper(pid);
  return true;
}

void VmMonitor::examine(int pid, Candidate& candidate, VmChanges& changes) {
  candidate.next_poll = Clock::time_point::max();
  if (std::ranges::count(running_, pid, &Vm::pid) > 0 || classify_kthread(pid)) return;
  std::optional<Vm> vm = describe_vm(pid);
  if (!vm) {
    const Clock::time_point now = Clock::now();
    candidate.next_poll =
        now + std::min<Clock::duration>((now - candidate.first_seen) / 2, kLongestPause);
  } else if (is_among(*vm, names_)) {
    running_.push_back(*vm);
    changes.started.push_back(std::move(*vm));
  }
}

}  // namespace kvmprof::kvm
