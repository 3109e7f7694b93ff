#include "kvmprof/base/os/workers.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <system_error>
#include <utility>

#include "kvmprof/base/os/eager_lock.h"

namespace kvmprof::inline base {

size_t available_cpus() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return static_cast<size_t>(CPU_COUNT(&cpus));
  return std::max(1U, std::thread::hardware_concurrency());
}

namespace {

// Waking a sleeping CPU can take longer than a batch's work does, above all in a VM. So a thread
// keeps looking for a moment before it sleeps, and gives way to any other that wants its CPU.
void wait_until(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
                const auto& is_over) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kLookingTime(200);
  constexpr int kYieldsBetweenLooks = 8;
  for (const Clock::time_point start = Clock::now();
       !is_over() && Clock::now() - start < kLookingTime;) {
    lock.unlock();
    for (int turn = 0; turn < kYieldsBetweenLooks; ++turn) std::this_thread::yield();
    lock_eagerly(lock);
  }
  changed.wait(lock, is_over);
}

// A failure cancels the items that have not begun.
void run_unlocked(auto& loop, const auto& work, std::unique_lock<std::mutex>& lock) {
  lock.unlock();
  try {
    work();
    lock_eagerly(lock);
  } catch (...) {
    lock.lock();
    loop.failure = std::current_exception();
    loop.next = loop.items;
  }
}

}  // namespace

Workers::~Workers() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  work_added_.notify_all();
}

void Workers::start_threads(size_t wanted) {
  try {
    while (may_start_threads_ && threads_.size() < std::min(wanted, count_ - 1)) {
      threads_.emplace_back([this, worker = threads_.size() + 1] { serve(worker); });
    }
  } catch (const std::system_error&) {
    may_start_threads_ = false;  // at a limit on pids, the owner and the others do the work
  }
}

void Workers::offer(std::function<void()> errand) {
  start_threads(1);
  if (threads_.empty()) return;
  const std::scoped_lock lock(mutex_);
  errands_.push_back(std::move(errand));
  work_added_.notify_one();
}

void Workers::withdraw_errands() {
  std::unique_lock lock(mutex_);
  errands_.clear();
  item_done_.wait(lock, [&] { return running_errands_ == 0; });
}

void Workers::for_each(size_t items, const Task& task, const std::function<void()>& meanwhile) {
  // Threads start when there is work for them: most commands on a small file have none.
  const size_t helpers_wanted = std::min(count_ - 1, meanwhile || items == 0 ? items : items - 1);
  start_threads(helpers_wanted);

  Loop loop{.task = task, .items = items};
  std::unique_lock lock(mutex_, std::defer_lock);
  lock_eagerly(lock);
  loops_.push_back(&loop);
  if (helpers_wanted > 0) work_added_.notify_all();
  if (meanwhile) run_unlocked(loop, meanwhile, lock);
  while (loop.next < loop.items) run_next_item(loop, 0, lock);
  wait_until(item_done_, lock, [&] { return loop.running == 0; });
  loops_.pop_back();
  if (loop.failure) std::rethrow_exception(loop.failure);
}

void Workers::serve(size_t worker) {
  std::unique_lock lock(mutex_);
  // The innermost loop comes first, since the owner is waiting for it.
  const auto open_loop = [&]() -> Loop* {
    const auto open = std::find_if(loops_.rbegin(), loops_.rend(),
                                   [](const Loop* loop) { return loop->next < loop->items; });
    return open == loops_.rend() ? nullptr : *open;
  };
  while (true) {
    wait_until(work_added_, lock, [&] { return stopping_ || open_loop() || !errands_.empty(); });
    if (stopping_) return;
    Loop* const loop = open_loop();
    loop ? run_next_item(*loop, worker, lock) : run_next_errand(lock);
  }
}

void Workers::run_next_errand(std::unique_lock<std::mutex>& lock) {
  std::function<void()> errand = std::move(errands_.front());
  errands_.pop_front();
  ++running_errands_;
  lock.unlock();
  try {
    errand();
  } catch (...) {  // NOLINT(bugprone-empty-catch): whoever needs the result meets it again
  }
  errand = nullptr;
  lock.lock();
  if (--running_errands_ == 0) item_done_.notify_all();
}

void Workers::run_next_item(Loop& loop, size_t worker, std::unique_lock<std::mutex>& lock) {
  const size_t item = loop.next++;
  ++loop.running;
  run_unlocked(loop, [&] { loop.task(item, worker); }, lock);
  if (--loop.running == 0) item_done_.notify_all();
}

}  // namespace kvmprof::inline base
