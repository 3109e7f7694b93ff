#pragma once

#include <cstdint>
#include <ctime>

namespace kvmprof::inline base {

// In nanoseconds, as the records of an event with that clock have it.
inline uint64_t clock_time(clockid_t clock, int (*ask)(clockid_t, timespec*) = clock_gettime) {
  timespec time{};
  ask(clock, &time);
  return static_cast<uint64_t>(time.tv_sec * 1'000'000'000 + time.tv_nsec);
}

inline uint64_t clock_resolution(clockid_t clock) { return clock_time(clock, clock_getres); }

}  // namespace kvmprof::inline base
