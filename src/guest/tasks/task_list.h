#pragma once

#include <absl/container/flat_hash_set.h>

#include "kernel/struct_reader.h"
#include "tasks/task_layout.h"

namespace kvmprof::guest {

// Throws Error, naming what is missing.
struct TaskListLayout : TaskLayout {
  explicit TaskListLayout(const KernelTypes& types);

  KernelField next_process, next_thread, signals, state, exit_state;  // of task_struct
  KernelField first_thread;                                           // of signal_struct
};

// The letter of /proc/PID/stat, from a task's state and exit_state together.
char state_letter(uint64_t state);

// init_task, the head of the list of processes. Throws Error.
GuestVirtual find_first_task(const LinuxKernel& kernel, const TaskLayout& layout);

// One pass over the lists of processes and threads, which may change under it.
class TaskList {
 public:
  TaskList(StructReader& reader, const TaskListLayout& layout) : reader_(reader), layout_(layout) {}

  // Each process by its leader.
  void for_each_process(GuestVirtual first_task, const auto& visit) {
    follow(first_task + layout_.next_process.offset, layout_.next_process, std::nullopt, visit);
  }
  void for_each_thread(GuestVirtual leader, const auto& visit) {
    follow(reader_.pointer(leader, layout_.signals) + layout_.first_thread.offset,
           layout_.next_thread, leader, visit);
  }

  // False when a list did not lead back to its head.
  bool is_whole() const { return is_whole_; }

 private:
  static constexpr size_t kMaxVisits = 1 << 18;

  void follow(GuestVirtual head, KernelField next, std::optional<GuestVirtual> leader,
              const auto& visit) {
    absl::flat_hash_set<uint64_t> seen;
    GuestVirtual link = reader_.pointer(head - next.offset, next);
    for (; link != head; link = reader_.pointer(link - next.offset, next)) {
      const GuestVirtual task = link - next.offset;
      if (++visits_ > kMaxVisits || !seen.insert(link.value).second ||
          reader_.pointer(task, layout_.leader) != leader.value_or(task)) {
        is_whole_ = false;
        return;
      }
      visit(task);
    }
  }

  StructReader& reader_;
  const TaskListLayout& layout_;
  size_t visits_ = 0;
  bool is_whole_ = true;
};

}  // namespace kvmprof::guest
