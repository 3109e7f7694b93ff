#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace kvmprof::inline base {

// The CPUs that this process may run on.
size_t available_cpus();

// Threads that share out the items of a loop. One thread owns the pool and is its worker 0, so a
// pool of one starts no thread at all.
class Workers {
 public:
  using Task = std::function<void(size_t item, size_t worker)>;

  explicit Workers(size_t count) : count_(count > 0 ? count : 1) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  size_t count() const { return count_; }

  // Runs `task` for items 0 to `items` - 1. The owner first does `meanwhile`, which may use the
  // pool itself, and then joins in. Rethrows what either threw, once no thread is in `task`.
  void for_each(size_t items, const Task& task, const std::function<void()>& meanwhile = {});

  // For a thread that has nothing else to do. It may never run and its failure is ignored, so it
  // can only do early what somebody else would do later, as with a Lazy.
  void offer(std::function<void()> errand);
  // Drops the errands that have not begun, and waits for the others.
  void withdraw_errands();

 private:
  struct Loop {
    const Task& task;
    size_t items;
    size_t next = 0;
    size_t running = 0;
    std::exception_ptr failure;
  };

  void start_threads(size_t wanted);
  void serve(size_t worker);
  void run_next_errand(std::unique_lock<std::mutex>& lock);
  void run_next_item(Loop& loop, size_t worker, std::unique_lock<std::mutex>& lock);

  size_t count_;
  std::mutex mutex_;
  std::condition_variable work_added_;
  std::condition_variable item_done_;
  std::vector<Loop*> loops_;
  std::deque<std::function<void()>> errands_;
  size_t running_errands_ = 0;
  bool stopping_ = false;
  bool may_start_threads_ = true;
  std::vector<std::jthread> threads_;
};

}  // namespace kvmprof::inline base
