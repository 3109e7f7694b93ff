// What keeps a process that holds vCPUs from ever holding them for long.
#pragma once

#include <sched.h>
#include <sys/resource.h>

#include <chrono>
#include <csignal>
#include <ctime>

#include "kvmprof/base/error.h"

namespace kvmprof::probe::child {

// Busy tracers must not keep the supervisor from feeding the dead man's switch.
enum class Urgency : uint8_t { Tracer = 1, Supervisor = 2 };

// Puts the calling thread, and those that it starts, ahead of vCPUs where that is allowed.
inline void raise_thread_priority(Urgency urgency) {
  const sched_param real_time{.sched_priority = static_cast<int>(urgency)};
  if (sched_setscheduler(0, SCHED_FIFO, &real_time) != 0) setpriority(PRIO_PROCESS, 0, PRIO_MIN);
}

// Kills this process when its time runs out, even if it is stopped or stuck in a page fault.
// The kernel then lets go of all that it traces.
class DeadMansSwitch {
 public:
  DeadMansSwitch() {
    sigevent event{.sigev_signo = SIGKILL, .sigev_notify = SIGEV_SIGNAL};
    if (timer_create(CLOCK_MONOTONIC, &event, &timer_) != 0) fail_errno("cannot create a timer");
  }
  DeadMansSwitch(const DeadMansSwitch&) = delete;
  DeadMansSwitch& operator=(const DeadMansSwitch&) = delete;
  ~DeadMansSwitch() { timer_delete(timer_); }

  // Zero turns the switch off.
  void grant(std::chrono::seconds time) {
    const itimerspec once{.it_value = {.tv_sec = time.count()}};
    timer_settime(timer_, 0, &once, nullptr);
  }

 private:
  timer_t timer_{};
};

}  // namespace kvmprof::probe::child
