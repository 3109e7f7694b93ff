#include "kvmprof/kvm/stats/vm_usage.h"

#include <algorithm>

#include <fmt/core.h>

#include "discover/vcpu_threads.h"

namespace kvmprof::kvm {
namespace {

// A search for threads costs many readings, and a VMM's workers come and go all the time.
constexpr uint64_t kLongestSearchPause = 60'000'000'000;

// Has no threads when the process is gone.
ProcessStat stat_of_process(int pid, const VmFolders& folders) {
  return parse_process_stat(
      try_read_file(fmt::format("{}/{}/stat", folders.proc, pid)).value_or(""));
}

}  // namespace

void VmUsageReader::forget_all_but(std::span<const int> pids) {
  std::erase_if(followed_,
                [&](const auto& entry) { return !std::ranges::binary_search(pids, entry.first); });
}

std::optional<VmUsage> VmUsageReader::read(const Vm& vm, uint64_t now) {
  const ProcessStat stat = stat_of_process(vm.pid, folders_);
  if (stat.threads == 0) return std::nullopt;
  Followed& followed = followed_[vm.pid];
  const uint64_t began = nanoseconds_of_ticks(stat.start_ticks);
  if (began != followed.usage.began) followed = {.usage = {.began = began}};
  if (now >= followed.next_search &&
      (followed.lacks_threads || stat.threads != followed.threads_then)) {
    take_threads(describe_vm(vm.pid, folders_).value_or(vm), followed, now);
    followed.threads_then = stat.threads;
  }
  advance_vcpus(vm.pid, followed, now);
  advance_helpers(vm.pid, followed, now);

  VmUsage& usage = followed.usage;
  if (usage.vcpu_times) {
    const uint64_t all = nanoseconds_of_ticks(stat.cpu_ticks);
    const uint64_t of_vcpus = std::min(all, usage.vcpu_times->guest + usage.vcpu_times->host);
    // The time of a vCPU whose thread is still to be found must not pass for the VMM's.
    const uint64_t of_guest = std::min(all, nanoseconds_of_ticks(stat.guest_ticks));
    usage.other_threads_time =
        std::max(usage.other_threads_time, all - std::max(of_vcpus, of_guest));
  }
  usage.minor_faults = stat.minor_faults;
  usage.major_faults = stat.major_faults;
  for (const auto& [name, statistic] : kvm_.read(vm.pid, followed.kvm_folders, statistics_))
    usage.statistics[name].advance(statistic.value);
  return usage;
}

// Threads are only added: a later search may fail to tell one that an earlier search could.
void VmUsageReader::take_threads(const Vm& vm, Followed& followed, uint64_t now) {
  for (const Vcpu& vcpu : vm.vcpus) {
    if (const auto clocks = read_vcpu_clocks(vm.pid, vcpu.tid, folders_))
      followed.vcpu_threads.try_emplace(vcpu.tid, VcpuThread{.began = clocks->began});
  }
  followed.lacks_threads = followed.vcpu_threads.size() < std::max<size_t>(vm.vcpus.size(), 1);
  if (followed.kvm_folders.empty()) followed.kvm_folders = kvm_.find_folders(vm.pid);
  // A young VM may still be making its vCPUs.
  const uint64_t age = now - std::min(now, followed.usage.began);
  followed.next_search = now + std::min(age, kLongestSearchPause);
}

void VmUsageReader::advance_vcpus(int pid, Followed& followed, uint64_t now) const {
  VcpuTimeSplit times = followed.of_ended_threads;
  std::vector<int> ended;
  for (auto& [tid, thread] : followed.vcpu_threads) {
    const std::optional<VcpuClocks> clocks = read_vcpu_clocks(pid, tid, folders_);
    if (clocks && clocks->began == thread.began) {
      thread.account.advance(*clocks, now);
    } else if (clocks || !path_exists(fmt::format("{}/{}/task/{}", folders_.proc, pid, tid))) {
      followed.of_ended_threads += thread.account.times();
      ended.push_back(tid);
    }
    times += thread.account.times();
  }
  if (!followed.vcpu_threads.empty()) followed.usage.vcpu_times = times;
  for (const int tid : ended) followed.vcpu_threads.erase(tid);
  followed.lacks_threads |= !ended.empty();
  followed.usage.vcpus = followed.vcpu_threads.size();
}

void VmUsageReader::advance_helpers(int pid, Followed& followed, uint64_t now) {
  // One search serves all VMs that ran by then.
  if (!last_helper_search_ || followed.usage.began > *last_helper_search_ ||
      now >= *last_helper_search_ + kLongestSearchPause) {
    helpers_ = find_vm_helpers(folders_);
    last_helper_search_ = now;
  }
  if (const auto found = helpers_.find(pid); found != helpers_.end()) {
    for (const int helper : found->second) followed.helpers.try_emplace(helper);
  }
  for (auto helper = followed.helpers.begin(); helper != followed.helpers.end();) {
    const ProcessStat stat = stat_of_process(helper->first, folders_);
    if (!stat.is_kernel_thread) {
      helper = followed.helpers.erase(helper);
      continue;
    }
    Gains& time = (helper++)->second;
    time.advance(nanoseconds_of_ticks(stat.cpu_ticks));
    followed.usage.helpers_time += std::exchange(time.sum, 0);
  }
}

}  // namespace kvmprof::kvm
