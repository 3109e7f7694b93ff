#pragma once

#include <memory>
#include <optional>

#include "memory/held_memory.h"
#include "tasks/guest_task_reader.h"

namespace kvmprof::guest {

// Follows the tasks of one vCPU. During a hold it reads only what may be gone a moment later.
class TaskTracker {
 public:
  // Starts on a hold. Gives nothing when the task does not own the vCPU's page tables, as in the
  // middle of a switch.
  std::optional<CurrentTask> find_task(HeldMemory& memory, const VcpuState& vcpu,
                                       const std::shared_ptr<GuestTaskReader>& task_reader);
  // Starts on a task that is off its CPU.
  std::optional<CurrentTask> enter_waiting_task(
      HeldMemory& memory, GuestVirtual task, const std::shared_ptr<GuestTaskReader>& task_reader);
  // Starts on a hold in which tasks are not read.
  void forget_task() {
    has_mm_ = false;
    own_tables_.reset();
    cgroup_ = {};
  }
  // Whether the task has a user space whose code can be named.
  bool has_mm() const { return has_mm_; }
  // Nothing for a task without a user space.
  const std::optional<PageTables>& own_tables() const { return own_tables_; }

  void look_up(uint64_t address);
  // For a stack that is unwound later: checks what was told of any code that a word points into.
  void look_up_copy(const SampledVmas::Copy& stack);
  bool is_one_vma(AddressRange range);
  // Of the task that was found.
  void note_cgroup() { cgroup_ = identify_cgroup(*reader_, task_reader_->cgroups, task_); }

  // For after the vCPU was let go.
  SampledMm account_for_code(bool whole, uint64_t time) {
    return has_mm_ ? task_reader_->account_for(seen_, whole, time) : SampledMm{};
  }
  std::string_view cgroup_path() {
    return task_reader_ ? cgroup_paths_.of(cgroup_, *task_reader_->kernel, task_reader_->cgroups)
                        : std::string_view();
  }

 private:
  // Where this vCPU's pointer to its task lies.
  struct Slot {
    uint64_t gdt_base = 0;
    GuestPhysical address;
    bool is_certain = false;
  };

  void begin(HeldMemory& memory, const std::shared_ptr<GuestTaskReader>& task_reader);
  GuestVirtual read_current(const VcpuState& vcpu);
  // `vcpu` is the one that runs the task, if any.
  std::optional<CurrentTask> enter(GuestVirtual task, const VcpuState* vcpu);
  bool enter_mm(GuestVirtual task, const VcpuState* vcpu);
  VmaReader vmas() { return {*reader_, *task_reader_->programs, seen_.mm}; }

  std::shared_ptr<GuestTaskReader> task_reader_;
  std::optional<Slot> slot_;
  StructReader::KnownPages known_pages_;
  std::optional<StructReader> reader_;
  bool has_mm_ = false;
  std::optional<PageTables> own_tables_;
  SampledVmas seen_;
  GuestVirtual task_;
  CgroupIdentity cgroup_;
  CgroupPaths cgroup_paths_;
};

}  // namespace kvmprof::guest
