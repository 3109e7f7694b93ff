// From the options' pids, users and CPUs to the threads that events are opened on.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/events/settings.h"
#include "kvmprof/kvm/discover/vm.h"

namespace kvmprof::events {

struct TargetThread {
  static constexpr int kEveryThread = -1;

  int tid = kEveryThread;
  bool sampled = true;  // otherwise only watched for what it maps into a sampled thread's process
  bool may_be_refused = false;
};

struct Targets {
  enum class Kind : uint8_t { Command, RunningThreads, Cpus };

  Kind kind = Kind::Command;
  std::vector<TargetThread> threads;
  std::vector<int> cpus;  // to sample
  std::vector<int> online_cpus;
  bool follow_children = true;
  bool per_thread = false;
  // Where to look for more running threads: each process has the pattern for its own.
  std::map<int, TargetThread> processes;
  std::optional<uid_t> user;
  std::vector<kvm::Vm> vms;   // those of --vm that run at the start
  bool only_vms = false;      // no option chose other threads beside theirs
  bool any_vm = false;        // each VM that starts later will be a target too
  bool may_be_empty = false;  // whether VMs may yet come, and something else sets the duration

  std::vector<int> pids() const;
};

// Fails for a process, thread or CPU that does not exist.
Targets find_targets(const TargetSettings& settings, std::optional<int> command_pid,
                     Diagnostics& diagnostics);

// Adds the running threads that are not among the targets yet, and returns their number.
size_t add_new_threads(Targets& targets);

// Where the hierarchy with the perf_event controller is mounted. Throws Error.
std::string cgroup_root();
// `name` counts from there.
UniqueFd open_cgroup(const std::string& name);

}  // namespace kvmprof::events
