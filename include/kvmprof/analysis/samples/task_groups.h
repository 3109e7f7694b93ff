// The tasks of a guest at one moment, by their states and stacks.
#pragma once

#include <algorithm>
#include <map>
#include <ranges>
#include <vector>

#include "kvmprof/analysis/samples/filter.h"
#include "kvmprof/resolve/guest_state.h"

namespace kvmprof::analysis {

struct TaskGroup {
  char state = 0;                                    // zero on a CPU
  resolve::StackId stack = resolve::StackId::Empty;  // if it is unknown
  std::vector<resolve::Task> tasks;                  // by rising tid
};

// Takes a snapshot's samples. Of several for one task the last counts.
class TaskGroups final : public resolve::SampleSink {
 public:
  void on_sample(const resolve::ResolvedSample& sample) override {
    const int32_t tid = sample.task.guest_tid;
    if (tid < 0) return;
    // The idle tasks of all CPUs have the tid zero.
    tasks_[{tid, tid == 0 ? *sample.task.comm : ""}] = {
        sample.task, sample.fields.ip == 0 ? resolve::StackId::Empty : sample.stack};
  }

  // Uninterruptible ones first, then those that run or could, and within a state the largest.
  std::vector<TaskGroup> selected_by(const Filter& filter) const {
    std::map<std::pair<char, resolve::StackId>, std::vector<resolve::Task>> by_stack;
    for (auto [task, stack] : std::views::values(tasks_)) {
      const char state = task.guest_state;
      if (state == 0) task.guest_state = 'R';
      if (filter.selects_task({}, task)) by_stack[{state, stack}].push_back(task);
    }
    std::vector<TaskGroup> groups;
    groups.reserve(by_stack.size());
    for (auto& [key, tasks] : by_stack) groups.push_back({key.first, key.second, std::move(tasks)});
    std::ranges::stable_sort(groups, {}, [](const TaskGroup& group) {
      const resolve::Task& first = group.tasks.front();
      return std::tuple(resolve::kGuestStates.find(first.guest_state), group.state,
                        SIZE_MAX - group.tasks.size(), first.guest_tid);
    });
    return groups;
  }

 private:
  std::map<std::pair<int32_t, std::string>, std::pair<resolve::Task, resolve::StackId>> tasks_;
};

}  // namespace kvmprof::analysis
