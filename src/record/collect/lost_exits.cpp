#include "collect/lost_exits.h"

#include "destinations/rotation_preamble.h"

namespace kvmprof::record {

void LostExits::on_task(const perfdata::TaskRecord& task) {
  if (task.exit) {
    threads_.erase(task.tid);
  } else {
    threads_[task.tid] = {task.pid};
  }
}

std::vector<perfdata::TaskRecord> LostExits::take(std::chrono::steady_clock::time_point now) {
  std::vector<perfdata::TaskRecord> exits;
  if (now < next_look_) return exits;
  next_look_ = now + kInterval;
  for (auto& [tid, thread] : threads_) {
    const bool is_gone = thread_is_gone(tid);
    if (!std::exchange(thread.is_gone, is_gone) || !is_gone) continue;
    exits.push_back(
        {.exit = true, .pid = thread.pid, .parent_pid = thread.pid, .tid = tid, .parent_tid = tid});
  }
  for (const perfdata::TaskRecord& exit : exits) threads_.erase(exit.tid);
  return exits;
}

}  // namespace kvmprof::record
