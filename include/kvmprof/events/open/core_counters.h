#pragma once

#include <linux/perf_event.h>

#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::events {

// Whether a CPU core's own counters count the event. Only they tell guest from host.
inline bool is_core_counter(const perfdata::Event& event) {
  const uint32_t type = event.attr.type;
  // The cores of a hybrid CPU have PMUs with types of their own.
  return type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE || type == PERF_TYPE_RAW ||
         event.name.starts_with("cpu_");
}

}  // namespace kvmprof::events
