// The tasks of a Linux guest that are off their CPUs. Reading them stops nothing.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <span>

#include "kvmprof/guest/x86/linux/stack_walker.h"

namespace kvmprof::guest {

// One task at one look. What it refers to lasts for one call of a listener.
struct TaskSample {
  // Of time for which a task is known to have slept, though no look found it asleep.
  static constexpr char kUnseenSleep = '?';

  const GuestStack& stack;  // always with its task
  char state = 0;           // the letter of /proc/PID/stat, or zero on a CPU
  uint64_t waited = 0;      // nanoseconds
  uint64_t switches = 0;  // how often it left a CPU since its last sample, or since watching began
  bool goes_on = false;   // it holds for later looks too, until one lists the task as having moved
  uint64_t mm = 0;
  std::string_view cgroup;
};

class WaitListener {
 public:
  virtual ~WaitListener() = default;

  // Comes first in a look. Each wait that goes on, but those of these tids, has lasted for another
  // `period`.
  virtual void add_look(uint64_t period, std::span<const int32_t> moved, uint64_t time) = 0;
  virtual void add_sample(const TaskSample& sample, uint64_t time) = 0;
};

struct WaitSettings {
  size_t max_frames = 127;
  size_t copy_size = 0;  // as for a GuestStackWalker
  bool idle_kernel_threads = false;
};

// Follows the tasks of one kernel from look to look. A task that has not run since the last costs
// two small parts of a batched read. For one thread; the plans must be whole, and that kernel's.
class WaitingTasks {
 public:
  // Throws Error when the kernel does not tell enough of its tasks.
  WaitingTasks(std::shared_ptr<const LinuxKernel> kernel, const WaitSettings& settings,
               WaitListener& listener, Diagnostics& diagnostics);
  ~WaitingTasks();

  // Forgets how long tasks have waited so far. Walks no stack, and tells the listener nothing.
  void prepare();
  // Tells of the `period` since the last look, or since prepare(). After the longest walking the
  // remaining tasks are left for the next look, which then tells of all their time.
  void look(const GuestPlans& plans, uint64_t period, uint64_t time,
            std::chrono::milliseconds longest_walking);
  // After the last look: tells of the time for which no place was found, and counts what is amiss.
  void finish(const GuestPlans& plans, uint64_t time);

 private:
  class Watch;
  std::unique_ptr<Watch> watch_;
};

// Gives `listener` one sample of each task, and returns how many are on a CPU. Those have no
// frames, nor has one that kept moving. Throws Error as WaitingTasks does.
size_t survey_tasks(std::shared_ptr<const LinuxKernel> kernel, const GuestPlans& plans,
                    const WaitSettings& settings, uint64_t time, WaitListener& listener,
                    Diagnostics& diagnostics);

struct TaskWait {
  char state = 0;
  // By the guest's scheduler, up to the last time at which that ran or woke any task.
  std::optional<std::chrono::nanoseconds> duration;
  std::optional<GuestVirtual> channel;  // the return address that /proc/PID/wchan would name
};

// By tid. Throws Error as WaitingTasks does.
std::map<int32_t, TaskWait> read_task_waits(const std::shared_ptr<const LinuxKernel>& kernel,
                                            const GuestModules& modules, Diagnostics& diagnostics);

}  // namespace kvmprof::guest
