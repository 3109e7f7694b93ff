#pragma once

#include <map>
#include <optional>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/events/open/event_plan.h"
#include "kvmprof/events/rings/ring.h"

namespace kvmprof::events {

using RingsByCpu = std::map<int, Ring>;

// The records that describe processes have rings of their own, so that an overload of samples
// cannot crowd them out, and so that each can wake us while its process still lives.
struct RingSet {
  RingsByCpu samples;
  RingsByCpu sideband;
};

// What the rings of a recording without stack copies count against the limit on locked memory.
size_t default_locked_bytes_per_cpu(size_t cpus);

// Makes the rings smaller, with a note, until they fit the limit on locked memory.
RingSet create_rings(const Targets& targets, const EventPlan& plan,
                     std::optional<size_t> sample_ring_size, Diagnostics& diagnostics);

}  // namespace kvmprof::events
