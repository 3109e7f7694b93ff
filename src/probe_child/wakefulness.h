#pragma once

#include <sys/eventfd.h>

#include <condition_variable>
#include <mutex>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/probe/protocol/probe_shared_memory.h"

namespace kvmprof::probe::child {

// Lets a probe sleep while its VM does. What is never sampled needs no names, so the watcher rests
// when samples have ceased. A while later the tracers let go, and then no thread has cause to wake.
class Wakefulness {
 public:
  Wakefulness(ProbeSharedMemory& shared, clockid_t clock) : shared_(shared), clock_(clock) {
    if (!bell_) fail_errno("cannot create an eventfd");
  }

  bool is_quiet() const { return quiet_time() > std::chrono::seconds(1); }
  // Later, since the first sample after the tracers have let go has no stack.
  bool is_idle() const { return quiet_time() > std::chrono::seconds(5); }

  // For the watcher, before it tells the recorder. Its next rest() then lasts until rouse().
  void begin_rest() { is_resting_ = true; }
  bool is_resting() const { return is_resting_; }
  // Each gives false, at once, when the recording ends, with little time left to return.
  bool sleep(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex_);
    return !changed_.wait_for(lock, time, [this] { return is_stopping(); });
  }
  bool rest() {
    // A guest's clock is judged by how far it went between two polls, which has a bound.
    constexpr std::chrono::minutes kLongestRest{10};
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, kLongestRest, [this] { return is_stopping() || !is_resting_; })) {
      end_rest();
    }
    return !is_stopping();
  }

  void rouse() {
    const std::scoped_lock lock(mutex_);
    if (is_resting_) end_rest();
  }
  // Has the supervisor look at its tracers now, as it would after a sample.
  void call_supervisor() {
    shared_.note_activity(clock_time(clock_));
    eventfd_write(bell_.get(), 1);
  }
  // Readable when the supervisor is wanted.
  int bell() const { return bell_.get(); }

  void stop() {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
    changed_.notify_all();
  }
  bool is_stopping() const { return is_stopping_; }
  // For a watcher that copies files, since it cannot leave off in the middle of one.
  void expect_slow_stop() { stops_slowly_ = true; }
  bool stops_slowly() const { return stops_slowly_; }

 private:
  std::chrono::nanoseconds quiet_time() const {
    const uint64_t last = shared_.last_active;
    return std::chrono::nanoseconds(static_cast<int64_t>(clock_time(clock_) - last));
  }

  void end_rest() {
    is_resting_ = false;
    changed_.notify_all();
    eventfd_write(bell_.get(), 1);
  }

  ProbeSharedMemory& shared_;
  clockid_t clock_;
  UniqueFd bell_{eventfd(0, EFD_NONBLOCK)};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> is_resting_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<bool> stops_slowly_ = false;
};

}  // namespace kvmprof::probe::child
