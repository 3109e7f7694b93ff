#include "steal/vm_counter_reader.h"

#include <algorithm>
#include <map>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/base/text.h"
#include "kvmprof/kvm/stats/vcpu_times.h"

namespace kvmprof::record {
namespace {

constexpr uint64_t kNsPerMicrosecond = 1000;

bool lists_cpu_controller(std::string_view list) {
  return std::ranges::count(split(list, ','), "cpu") > 0;
}

// The number in the line "KEY NUMBER".
uint64_t cgroup_statistic(std::string_view lines, std::string_view key) {
  for (std::string_view line : split(lines, '\n')) {
    if (take_word(line) == key) return parse_integer(trim(line)).value_or(0);
  }
  return 0;
}

}  // namespace

// A version 1 hierarchy with the controller takes it away from the unified one.
VmCounterReader::VmCounterReader(std::string proc) : proc_(std::move(proc)) {
  const std::string mounts = try_read_file(proc_ + "/self/mounts").value_or("");
  for (const std::string_view line : split(mounts, '\n')) {
    const std::vector<std::string_view> words = split(line, ' ');
    if (words.size() < 4) continue;
    if (words[2] == "cgroup2" && hierarchy_.empty()) hierarchy_ = words[1];
    if (words[2] == "cgroup" && lists_cpu_controller(words[3])) {
      hierarchy_ = words[1];
      is_unified_ = false;
      return;
    }
  }
}

std::optional<perfdata::VmCounters> VmCounterReader::read(const perfdata::VmDescription& vm) const {
  const ProcessStatus status(vm.pid, proc_);
  const std::string stat = read_line(fmt::format("{}/{}/stat", proc_, vm.pid));
  // The name before these fields may hold spaces and parentheses.
  const std::vector<std::string_view> fields =
      split(std::string_view(stat).substr(stat.rfind(')') + 1), ' ');
  constexpr size_t kMinorFaults = 7;
  constexpr size_t kMajorFaults = 9;
  if (!status.has_mm() || fields.size() <= kMajorFaults) return std::nullopt;
  perfdata::VmCounters counters{.machine = vm.pid,
                                .minor_faults = parse_integer(fields[kMinorFaults]).value_or(0),
                                .major_faults = parse_integer(fields[kMajorFaults]).value_or(0),
                                .swapped = uint64_t{status.number("VmSwap").value_or(0)} << 10};

  std::map<std::string, std::vector<int32_t>, std::greater<>> members;  // the inner ones first
  for (const auto& [index, tid] : vm.vcpus) {
    for (const std::string& cgroup : cgroups_of(vm.pid, tid)) members[cgroup].push_back(tid);
    if (const auto clocks = kvm::read_vcpu_clocks(vm.pid, tid, {.proc = proc_}))
      counters.vcpus.push_back({index, tid, clocks->ran, clocks->guest, clocks->waited});
  }
  for (const std::string& cgroup : cgroups_of(vm.pid, vm.pid)) {
    const auto found = members.find(cgroup);
    if (found != members.end() && found->second.size() == vm.vcpus.size()) found->second.clear();
  }
  for (auto& [cgroup, tids] : members) {
    std::optional<perfdata::VmCounters::Quota> quota = read_quota(cgroup);
    if (!quota) continue;
    quota->vcpu_tids = std::move(tids);
    counters.quotas.push_back(std::move(*quota));
  }
  return counters;
}

std::vector<std::string> VmCounterReader::cgroups_of(int32_t pid, int32_t tid) const {
  const std::string lines =
      try_read_file(fmt::format("{}/{}/task/{}/cgroup", proc_, pid, tid)).value_or("");
  std::vector<std::string> cgroups;
  for (std::string_view path : split(lines, '\n')) {
    take_until(path, ':');
    const std::string_view controllers = take_until(path, ':');
    if (is_unified_ ? !controllers.empty() : !lists_cpu_controller(controllers)) continue;
    // A path that leaves our cgroup namespace cannot be reached.
    if (hierarchy_.empty() || !path.starts_with('/') || path.starts_with("/..")) break;
    for (; path.size() > 1; path = path.substr(0, path.rfind('/'))) cgroups.emplace_back(path);
  }
  return cgroups;
}

std::optional<perfdata::VmCounters::Quota> VmCounterReader::read_quota(
    const std::string& cgroup) const {
  const std::string folder = hierarchy_ + cgroup;
  const std::string limit = read_line(folder + (is_unified_ ? "/cpu.max" : "/cpu.cfs_quota_us"));
  std::string_view words = limit;
  // No limit is "max" or -1.
  const std::optional<uint64_t> allowed = parse_integer(take_word(words));
  if (!allowed) return std::nullopt;
  const std::string period =
      is_unified_ ? std::string(trim(words)) : read_line(folder + "/cpu.cfs_period_us");
  const std::string stat = try_read_file(folder + "/cpu.stat").value_or("");
  return {{.cgroup = cgroup,
           .allowed = *allowed * kNsPerMicrosecond,
           .period = parse_integer(period).value_or(0) * kNsPerMicrosecond,
           .throttled = is_unified_ ? cgroup_statistic(stat, "throttled_usec") * kNsPerMicrosecond
                                    : cgroup_statistic(stat, "throttled_time"),
           .throttled_periods = cgroup_statistic(stat, "nr_throttled")}};
}

}  // namespace kvmprof::record
