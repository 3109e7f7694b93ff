#pragma once

#include "kvmprof/base/vm_helper_name.h"
#include "kvmprof/perfdata/read/record_source.h"

#include "machines/threads.h"

namespace kvmprof::resolve {

// Decides for which VM a thread of the host works. kvmprof's recordings say which processes are
// VMMs and which kernel threads help them. In perf's, a VMM is a process with a guest's sample, and
// a helper goes by its name.
class Owners {
 public:
  Owners(perfdata::RecordSource& source, const Threads& threads, bool foresees)
      : source_(source), threads_(threads), foresees_(foresees) {}

  void apply(const perfdata::TaskRecord& task);
  void apply(const perfdata::CommRecord& comm);
  void apply(const perfdata::VmDescription& description);
  // A kernel thread has no maps of its own.
  void apply(const perfdata::MmapRecord& user_map) { forget(user_map.pid); }

  // `upcoming` is the rest of the sample's batch.
  const RecordedVm* owner_of(const perfdata::Sample& sample,
                             std::span<const perfdata::Record> upcoming, VmLives& lives);

 private:
  struct Helper {
    VmHelperName name;
    uint64_t forks_before = 0;
  };
  // A number that living helpers have in their names.
  struct Mention {
    size_t helpers = 0;
    size_t pits = 0;
    uint64_t last_fork = 0;  // by the count of all forks
  };

  bool is_from_perf() const { return !source_.metadata().traits; }
  void forget(int32_t pid);
  void forget_name(int32_t pid);
  int32_t process_served_by(int32_t pid) const;
  void foresee_vmms(std::span<const perfdata::Record> upcoming, VmLives& lives);

  perfdata::RecordSource& source_;
  const Threads& threads_;
  bool foresees_;
  absl::flat_hash_map<int32_t, int32_t> listed_helpers_;  // with their VMMs
  absl::flat_hash_set<int32_t> kernel_threads_;
  absl::flat_hash_map<int32_t, Helper> named_helpers_;
  absl::flat_hash_map<int32_t, Mention> mentions_;
  uint64_t forks_ = 0;
  bool suspects_vmm_ = false;
  size_t looks_ahead_ = 0;
};

}  // namespace kvmprof::resolve
