#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

#include "kvmprof/base/os/workers.h"

namespace kvmprof::resolve {

// Lets the items of a parallel loop do their last parts one at a time, and in order.
class Turns {
 public:
  // Runs `task` for items 0 to `items` - 1, and rethrows the first thing that one threw. An item's
  // turn ends with its task.
  void run(Workers& workers, size_t items, const std::function<void(size_t item)>& task);
  // For a task: returns once all earlier items are done. After a failure it unwinds the task.
  void await(size_t item);

 private:
  struct Abandoned {};

  std::mutex mutex_;
  std::condition_variable changed_;
  size_t present_ = 0;
  std::exception_ptr failure_;
};

}  // namespace kvmprof::resolve
