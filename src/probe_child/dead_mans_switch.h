#pragma once

#include <chrono>
#include <csignal>
#include <ctime>
#include <mutex>

#include "kvmprof/base/error.h"

namespace kvmprof::probe::child {

// Kills this process unless it is fed in time, even if it is stopped or stuck in a page fault. The
// kernel then lets go of all that it traces. The switch is on only while a thread has armed it.
class DeadMansSwitch {
 public:
  class Armed {
   public:
    explicit Armed(DeadMansSwitch& owner) : owner_(owner) { owner_.add_users(1); }
    Armed(const Armed&) = delete;
    Armed& operator=(const Armed&) = delete;
    ~Armed() { owner_.add_users(-1); }

   private:
    DeadMansSwitch& owner_;
  };

  explicit DeadMansSwitch(std::chrono::seconds life) : life_(life) {
    sigevent event{.sigev_signo = SIGKILL, .sigev_notify = SIGEV_SIGNAL};
    if (timer_create(CLOCK_MONOTONIC, &event, &timer_) != 0) fail_errno("cannot create a timer");
  }
  DeadMansSwitch(const DeadMansSwitch&) = delete;
  DeadMansSwitch& operator=(const DeadMansSwitch&) = delete;
  ~DeadMansSwitch() { timer_delete(timer_); }

  bool is_armed() const {
    const std::scoped_lock lock(mutex_);
    return users_ > 0;
  }

  void feed() {
    const std::scoped_lock lock(mutex_);
    if (users_ > 0) set_timer();
  }

 private:
  void add_users(int count) {
    const std::scoped_lock lock(mutex_);
    const bool was_armed = users_ > 0;
    users_ += count;
    if (was_armed != (users_ > 0)) set_timer();
  }

  void set_timer() {
    const itimerspec once{.it_value = {.tv_sec = users_ > 0 ? life_.count() : 0}};
    timer_settime(timer_, 0, &once, nullptr);
  }

  std::chrono::seconds life_;
  timer_t timer_{};
  mutable std::mutex mutex_;
  int users_ = 0;
};

}  // namespace kvmprof::probe::child
