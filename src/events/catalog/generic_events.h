// The events whose numbers are the same on every machine.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/events/catalog/pmu.h"
#include "kvmprof/perfdata/format/attr.h"

namespace kvmprof::events {

struct GenericEvent {
  std::string name;
  std::string alias;  // may be empty
  perfdata::Attr attr;
};

// All of one type: PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE or PERF_TYPE_HW_CACHE.
std::vector<GenericEvent> generic_events(uint32_t type);

// Any spelling of one of those, or a raw event such as "r1a8".
std::optional<perfdata::Attr> find_generic_event(std::string_view name);

// Directs a hardware, cache or raw event to one core PMU.
perfdata::Attr on_core_pmu(perfdata::Attr attr, const Pmu& pmu);

}  // namespace kvmprof::events
