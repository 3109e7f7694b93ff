#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/perfdata/extensions/extension.h"

namespace kvmprof::resolve {

// The host, or one life of one VM. Unlike a VMM's pid, an id is never used again.
enum class MachineId : uint32_t {
  Host,
  DefaultGuest,  // perf's stand-in for any guest; no sample belongs to it
};

struct RecordedVm {
  MachineId id{};
  int32_t pid = 0;  // of its VMM
  std::string name;
  std::string uuid;
  std::string label;          // printable: the name, or else the pid
  uint32_t predecessors = 0;  // VMs that had the pid before
  size_t vcpu_count = 0;      // as far as it was described
  bool sampled = false;
  bool guessed_stacks = false;
  bool has_tasks = false;
  bool has_waits = false;  // its waiting tasks are looked at
  bool has_kernel_symbols = false;

  // VMs are listed by pid, and the lives of one pid from the first to the last.
  using Rank = std::pair<int32_t, MachineId>;
  Rank rank() const { return {pid, id}; }
};

// "[host]" for no VM.
std::string_view machine_label(const RecordedVm* vm);

// Decides which VM a VMM's pid stands for at the present record. A pid passes to a new VM when a
// description has another name or uuid, when the pid of a VM that has run is forked or execs, and
// when a description or a new vCPU thread follows the VMM's exit.
class VmLives {
 public:
  void apply(const perfdata::TaskRecord& task);
  void apply(const perfdata::CommRecord& comm);
  void apply(const perfdata::VmDescription& description, uint64_t time);

  // Unlike present(), this makes no VM of an unknown pid.
  bool knows(int32_t pid) const { return present_.contains(pid); }
  RecordedVm& present(int32_t pid) { return *life_of(pid).vm; }
  // For a record's machine field, which also has values for the host and the default guest.
  MachineId machine_of(int32_t field);
  // The VM that this thread runs a vCPU of, which is among sampled() from now on.
  const RecordedVm& run_by(int32_t pid, int32_t tid);
  std::vector<const RecordedVm*> sampled() const;
  bool runs_vcpu(int32_t tid) const { return vcpu_threads_.contains(tid); }

  // A process is known for a VMM by a description, by a guest's sample, or by this call.
  void expect_vmm(int32_t pid);
  const RecordedVm* vm_of_vmm(int32_t pid) const;
  bool has_any_present() const { return !present_.empty(); }
  std::vector<const RecordedVm*> with_vmms() const;

  // For the next epoch: without the VMs that had ended before this one began.
  VmLives survivors() const;
  bool holds(const RecordedVm::Rank& vm) const { return lives_.contains(vm); }
  void import(const RecordedVm& vm, const VmLives& other);

  // For a MergedStore, to which no record is applied. The VM gets an id of its own.
  RecordedVm& add(RecordedVm vm);
  // From now on runs_vcpu() answers as that of `other` does now.
  void copy_vcpu_threads(const VmLives& other);

 private:
  struct Life {
    std::shared_ptr<RecordedVm> vm;
    bool has_vmm = false;
    bool awaits_predecessors_exit = false;
    bool ended = false;
    bool ended_in_earlier_epoch = false;
  };

  Life& life_of(int32_t pid);
  void pass_on_pid(int32_t pid);
  void forget_threads(int32_t pid);
  void on_new_program(int32_t pid);

  std::map<RecordedVm::Rank, Life> lives_;
  absl::flat_hash_map<int32_t, MachineId> present_;         // by pid
  absl::flat_hash_map<int32_t, RecordedVm*> vcpu_threads_;  // by tid
  uint32_t last_id_ = static_cast<uint32_t>(MachineId::DefaultGuest);
};

}  // namespace kvmprof::resolve
