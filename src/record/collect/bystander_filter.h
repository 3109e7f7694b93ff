#pragma once

#include <absl/container/flat_hash_set.h>

#include "kvmprof/base/overloaded.h"
#include "kvmprof/perfdata/format/sideband.h"

namespace kvmprof::record {

// Tells the records of the targets from those of all other processes, where the events are on whole
// CPUs. What a target starts is a target too, as it would have inherited the events of its threads.
class BystanderFilter {
 public:
  explicit BystanderFilter(std::span<const int> pids) : targets_(pids.begin(), pids.end()) {}

  void add_target(int32_t pid) { targets_.insert(pid); }
  bool is_target(int32_t pid) const { return targets_.contains(pid); }

  // Must see all process records, in time order. A pid stays a target until it is used again, since
  // a process's last samples come after its exit record.
  bool admits(const perfdata::Sideband& sideband) {
    const auto follow = [&](const perfdata::TaskRecord& task) {
      if (!task.exit && task.pid == task.tid) {
        is_target(task.parent_pid) ? add_target(task.pid) : void(targets_.erase(task.pid));
      }
      return is_target(task.pid);
    };
    return std::visit(
        Overloaded{follow, [&](const perfdata::MmapRecord& map) { return is_target(map.pid); },
                   [&](const perfdata::CommRecord& comm) { return is_target(comm.pid); },
                   [&](const perfdata::SwitchRecord&) { return is_target(sideband.id.pid); },
                   [&](const perfdata::NamespacesRecord& its) { return is_target(its.pid); },
                   [](const perfdata::CgroupRecord&) { return true; },
                   [](const perfdata::LostRecord&) { return true; },
                   [](const perfdata::KsymbolRecord&) { return true; }},
        sideband.what);
  }

 private:
  absl::flat_hash_set<int32_t> targets_;
};

}  // namespace kvmprof::record
