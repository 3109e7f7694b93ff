#pragma once

#include <map>
#include <optional>
#include <vector>

#include "kvmprof/base/notes.h"

#include "ring.h"

namespace kvmprof {

using RingsByCpu = std::map<int, Ring>;

// The records that describe processes have rings of their own, so that an overload of samples
// cannot crowd them out, and so that each can wake us while its process still lives.
struct RingSet {
  RingsByCpu samples;
  RingsByCpu sideband;
};

// Makes the rings smaller, with a note, until they fit the limit on locked memory.
RingSet create_rings(const std::vector<int>& sampled_cpus, const std::vector<int>& all_cpus,
                     std::optional<size_t> sample_ring_size, const Attr& like, Notes& notes);

}  // namespace kvmprof
