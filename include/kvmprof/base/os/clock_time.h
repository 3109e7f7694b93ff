#pragma once

#include <cstdint>
#include <ctime>

namespace kvmprof::inline base {

// In nanoseconds, as the records of an event with that clock have it.
uint64_t clock_time(clockid_t clock);
uint64_t clock_resolution(clockid_t clock);

}  // namespace kvmprof::inline base
