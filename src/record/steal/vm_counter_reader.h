#pragma once

#include <optional>
#include <string>

#include "kvmprof/perfdata/extensions/extension.h"

namespace kvmprof::record {

// Reads a VM's counters from /proc and from its cgroups. None of these reads walks page tables.
class VmCounterReader {
 public:
  explicit VmCounterReader(std::string proc = "/proc");

  // Nothing when the VMM is gone.
  std::optional<perfdata::VmCounters> read(const perfdata::VmDescription& vm) const;

 private:
  // Of the cpu controller, from the thread's own to the outermost but the root.
  std::vector<std::string> cgroups_of(int32_t pid, int32_t tid) const;
  std::optional<perfdata::VmCounters::Quota> read_quota(const std::string& cgroup) const;

  std::string proc_;
  std::string hierarchy_;  // where the cpu controller is mounted
  bool is_unified_ = true;
};

}  // namespace kvmprof::record
