// What keeps a process that holds vCPUs from ever holding them for long.
#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>
#include <functional>

namespace kvmprof::probe {

// Runs `work` in a child that Ctrl-Z, signals to our group and `pkill kvmprof` all miss, and that
// has none of our descriptors but `kept_fd`. The child ends when it returns. Gives its pid, or -1.
int fork_isolated(int kept_fd, const std::function<void()>& work);

// Waits for such a child, and kills it when that takes too long. True when its work returned.
bool reap_isolated(int pid, std::chrono::milliseconds patience);

// Busy tracers must not keep the switch from being fed.
enum class Urgency : uint8_t { Tracer = 1, Supervisor = 2 };

// Puts the calling thread, and those that it starts, ahead of vCPUs where that is allowed.
void raise_thread_priority(Urgency urgency);

// Kills this process when its time runs out, even if it is stopped or stuck in a page fault.
// The kernel then lets go of all that it traces.
class DeadMansSwitch {
 public:
  DeadMansSwitch();
  DeadMansSwitch(const DeadMansSwitch&) = delete;
  DeadMansSwitch& operator=(const DeadMansSwitch&) = delete;
  ~DeadMansSwitch();

  // Zero turns it off.
  void grant(std::chrono::seconds time);

 private:
  timer_t timer_{};
};

}  // namespace kvmprof::probe
