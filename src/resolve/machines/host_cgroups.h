#pragma once

#include <string>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/resolve/sample_sink.h"

#include "machines/threads.h"

namespace kvmprof::resolve {

// The paths of the host's cgroups and its threads' cgroup namespaces, as of the present record.
class HostCgroups {
 public:
  explicit HostCgroups(CommHistory& names) : names_(&names) {}

  void apply(const perfdata::CgroupRecord& cgroup) { paths_[cgroup.id] = {printable(cgroup.path)}; }
  void apply(const perfdata::NamespacesRecord& spaces) {
    const auto [device, inode] = spaces.links[perfdata::NamespacesRecord::kCgroup];
    namespaces_[spaces.tid] = {fmt::format("{}/{:#x}", device, inode)};
  }
  // A record of its namespaces follows a thread's fork, and a sample may follow its exit.
  void apply(const perfdata::TaskRecord& task) {
    if (!task.exit) namespaces_.erase(task.tid);
  }

  void describe(const perfdata::Sample& sample, Task& task) {
    if (sample.cgroup != 0) {
      const auto found = paths_.find(sample.cgroup);
      task.cgroup = found == paths_.end() ? names_->intern("unknown") : name_of(found->second);
    }
    if (namespaces_.empty()) return;
    if (const auto found = namespaces_.find(sample.tid); found != namespaces_.end())
      task.cgroup_namespace = name_of(found->second);
  }

  void move_to(SymbolStore& store, const Threads& threads) {
    absl::erase_if(namespaces_,
                   [&](const auto& entry) { return !threads.process_of(entry.first); });
    names_ = &store.comm_history();
    for (auto& [id, path] : paths_) path.interned = nullptr;
    for (auto& [tid, space] : namespaces_) space.interned = nullptr;
  }

 private:
  // A store gets only what its samples need.
  struct LazyName {
    std::string text;
    Name interned = nullptr;
  };

  Name name_of(LazyName& name) {
    if (!name.interned) name.interned = names_->intern(name.text);
    return name.interned;
  }

  CommHistory* names_;
  absl::flat_hash_map<uint64_t, LazyName> paths_;      // by id
  absl::flat_hash_map<int32_t, LazyName> namespaces_;  // by tid
};

}  // namespace kvmprof::resolve
