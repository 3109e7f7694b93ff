#include "kvmprof/events/open/targets.h"

#include <fcntl.h>
#include <mntent.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <ranges>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/events_counters.h"
#include "kvmprof/kvm/discover/vm_helpers.h"
#include "kvmprof/kvm/discover/vm_monitor.h"

namespace kvmprof::events {
namespace {

std::vector<int> online_cpus() {
  const std::string path = "/sys/devices/system/cpu/online";
  const auto cpus = parse_cpu_list(read_line(path));
  if (!cpus || cpus->empty()) fail("cannot read {}; is /sys mounted?", path);
  return *cpus;
}

int process_of(int tid, std::string_view noun) {
  const auto pid = ProcessStatus(tid).number("Tgid");
  if (!pid) fail("there is no {} {}", noun, tid);
  return static_cast<int>(*pid);
}

std::vector<int> processes_of_user(uid_t user) {
  std::vector<int> pids = list_numbered_entries("/proc");
  std::erase_if(
      pids, [&](int pid) { return pid == getpid() || ProcessStatus(pid).number("Uid") != user; });
  return pids;
}

void add_running_threads(const TargetSettings& settings, Targets& targets) {
  targets.user = settings.user;
  if (settings.user) {
    const std::vector<int> pids = processes_of_user(*settings.user);
    if (pids.empty()) fail("user {} has no processes", *settings.user);
    for (const int pid : pids) targets.processes[pid].may_be_refused = true;
  }
  for (const int pid : settings.pids) targets.processes[process_of(pid, "process")] = {};
  for (const kvm::Vm& vm : targets.vms) targets.processes[vm.pid] = {};
  if (!targets.vms.empty()) {
    for (const int pid : kvm::helpers_of(targets.vms, kvm::find_vm_helpers())) {
      targets.processes[pid].may_be_refused = true;
    }
  }
  for (const int tid : settings.tids) {
    targets.processes.try_emplace(process_of(tid, "thread"), TargetThread{.sampled = false});
  }
  add_new_threads(targets);
  for (TargetThread& thread : targets.threads) {
    thread.sampled |= std::ranges::count(settings.tids, thread.tid) > 0;
  }
}

void keep_threads_apart(const TargetSettings& settings, Targets& targets,
                        Diagnostics& diagnostics) {
  if (targets.kind == Targets::Kind::Cpus || !settings.cpus.empty())
    return diagnostics.count(kPerThreadIgnored);
  if (settings.follow_children == true) fail_usage("--per-thread contradicts --inherit; give one");
  targets.per_thread = true;
  targets.follow_children = false;
}

}  // namespace

// A version 1 hierarchy with perf_event takes that controller away from the unified one.
std::string cgroup_root() {
  std::string unified;
  const CHandle<FILE, endmntent> mounts(setmntent("/proc/self/mounts", "re"));
  if (!mounts) fail_errno("cannot read /proc/self/mounts");
  mntent mount{};
  std::array<char, 4 * PATH_MAX> text{};
  while (getmntent_r(mounts.get(), &mount, text.data(), text.size())) {
    const std::string_view type = mount.mnt_type;
    if (type == "cgroup" && hasmntopt(&mount, "perf_event")) return mount.mnt_dir;
    if (type == "cgroup2" && unified.empty()) unified = mount.mnt_dir;
  }
  if (unified.empty()) fail("no cgroup file system is mounted, which -G and --all-cgroups need");
  return unified;
}

Targets find_targets(const TargetSettings& settings, std::optional<int> command_pid,
                     Diagnostics& diagnostics) {
  Targets targets;
  targets.online_cpus = online_cpus();
  targets.cpus = settings.cpus.empty() ? targets.online_cpus : settings.cpus;
  for (const int cpu : targets.cpus) {
    if (!std::ranges::binary_search(targets.online_cpus, cpu)) fail("CPU {} is not online", cpu);
  }
  targets.follow_children = settings.follow_children.value_or(settings.tids.empty());

  if (!settings.vms.empty()) {
    if (!settings.cgroups.empty()) fail_usage("-G and --vm both choose what to record; give one");
    targets.may_be_empty = command_pid.has_value();
    targets.vms =
        settings.awaits_vms
            ? kvm::find_awaited_vms(settings.vms, diagnostics)
            : kvm::find_target_vms(settings.vms, command_pid || settings.all_cpus, diagnostics);
  }

  if (!settings.pids.empty() || !settings.tids.empty() || settings.user ||
      (!settings.vms.empty() && !settings.all_cpus)) {
    if (!settings.cgroups.empty()) fail_usage("-G records whole CPUs, so not with -p, -t or -u");
    if (settings.all_cpus) diagnostics.count(kAllCpusIgnored);
    targets.kind = Targets::Kind::RunningThreads;
    targets.only_vms = settings.pids.empty() && settings.tids.empty() && !settings.user;
    targets.any_vm = std::ranges::any_of(settings.vms, &VmSelector::is_all);
    add_running_threads(settings, targets);
  } else if (settings.all_cpus || !settings.cpus.empty() || !settings.cgroups.empty() ||
             !command_pid) {
    targets.kind = Targets::Kind::Cpus;
    targets.threads.emplace_back();
  } else {
    targets.threads.push_back({.tid = *command_pid});
  }
  if (settings.per_thread) keep_threads_apart(settings, targets, diagnostics);
  return targets;
}

std::vector<int> Targets::pids() const {
  const auto keys = std::views::keys(processes);
  return {keys.begin(), keys.end()};
}

size_t add_new_threads(Targets& targets) {
  if (targets.user) {
    for (const int pid : processes_of_user(*targets.user)) {
      targets.processes.try_emplace(pid, TargetThread{.may_be_refused = true});
    }
  }
  std::set<int> known;
  for (const TargetThread& thread : targets.threads) known.insert(thread.tid);
  const size_t before = targets.threads.size();
  for (const auto& [pid, pattern] : targets.processes) {
    for (const int tid : threads_of(pid)) {
      if (!known.contains(tid)) targets.threads.emplace_back(pattern).tid = tid;
    }
  }
  return targets.threads.size() - before;
}

UniqueFd open_cgroup(const std::string& name) {
  const std::string path = cgroup_root() + "/" + name;
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd) fail_errno("cannot open the cgroup {} at {}", name, path);
  return fd;
}

}  // namespace kvmprof::events
