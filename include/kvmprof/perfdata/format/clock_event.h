#pragma once

#include <linux/perf_event.h>

#include "kvmprof/perfdata/format/attr.h"

namespace kvmprof::perfdata {

// The periods of a clock event are nanoseconds.
inline bool is_clock_event(const Attr& attr) {
  return attr.type == PERF_TYPE_SOFTWARE &&
         (attr.config == PERF_COUNT_SW_CPU_CLOCK || attr.config == PERF_COUNT_SW_TASK_CLOCK);
}

}  // namespace kvmprof::perfdata
