#pragma once

#include <ctime>

#include "kvmprof/base/os/clock_time.h"

namespace kvmprof::inline base {

// In nanoseconds, of all its threads, also the ended ones. Zero when the process is gone.
inline uint64_t process_cpu_time(int pid) {
  clockid_t clock = 0;
  return clock_getcpuclockid(pid, &clock) == 0 ? clock_time(clock) : 0;
}

}  // namespace kvmprof::inline base
