#include "kvmprof/base/os/clock_time.h"

namespace kvmprof::inline base {
namespace {

uint64_t nanoseconds(int (*ask)(clockid_t, timespec*), clockid_t clock) {
  timespec time{};
  ask(clock, &time);
  return static_cast<uint64_t>(time.tv_sec * 1'000'000'000 + time.tv_nsec);
}

}  // namespace

uint64_t clock_time(clockid_t clock) { return nanoseconds(clock_gettime, clock); }

uint64_t clock_resolution(clockid_t clock) { return nanoseconds(clock_getres, clock); }

}  // namespace kvmprof::inline base
