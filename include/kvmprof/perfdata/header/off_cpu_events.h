// The events whose samples stand for time off the CPU. Their periods are nanoseconds.
#pragma once

#include <linux/perf_event.h>

#include <string_view>

#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::perfdata {

constexpr std::string_view kHostOffCpuEvent = "offcpu-time";  // perf's name
constexpr std::string_view kGuestOffCpuEvent = "guest-offcpu-time";

// perf gives its own the type of bpf-output, and knows it by the name.
inline bool is_off_cpu_event(const Event& event) {
  return event.attr.type == PERF_TYPE_SOFTWARE && event.attr.config == PERF_COUNT_SW_BPF_OUTPUT &&
         (event.name == kHostOffCpuEvent || event.name == kGuestOffCpuEvent);
}

}  // namespace kvmprof::perfdata
