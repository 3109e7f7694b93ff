#pragma once

#include <optional>
#include <string>

#include <absl/container/flat_hash_set.h>

#include "collect/record_observer.h"
#include "collect/record_sink.h"

namespace kvmprof::record {

struct HostCgroup {
  uint64_t id = 0;
  std::string path;
};

// The hierarchy whose ids samples carry. A cgroup's id is the inode of its folder.
class CgroupTree {
 public:
  CgroupTree();

  // Zero if there is no such cgroup.
  uint64_t id_at(const std::string& path) const;
  std::optional<HostCgroup> of_thread(int32_t tid) const;
  std::vector<HostCgroup> list() const;

 private:
  std::string root_;
};

// Sees to it that the cgroup of each sample has a path. The kernel tells of a new one only if a
// recorded thread has made it, and a service manager's threads seldom are.
class CgroupSynthesizer : public RecordObserver {
 public:
  explicit CgroupSynthesizer(RecordSink& sink) : sink_(sink) {}

  void synthesize_all();
  void on_cgroup(const perfdata::CgroupRecord& cgroup) override { told_.insert(cgroup.id); }
  bool on_sample(size_t event, const perfdata::Sample& sample) override;
  void on_moment(Moment moment) override { may_list_ |= moment == Moment::Flush; }
  void forget_unused(RotationPreamble& preamble);

 private:
  void synthesize(const HostCgroup& cgroup);

  RecordSink& sink_;
  CgroupTree tree_;
  absl::flat_hash_set<uint64_t> told_;  // or searched for in vain
  bool may_list_ = true;
};

// Writes nothing of a thread that is gone or not ours to inspect.
void synthesize_namespaces(int32_t pid, int32_t tid, uint64_t time, RecordSink& sink);

}  // namespace kvmprof::record
