#pragma once

#include <optional>

#include "kvmprof/base/bytes.h"

namespace kvmprof::trace {

struct SnapshotOverlap {
  size_t padding;   // at the end of the earlier snapshot
  size_t repeated;  // at the start of the later one
};

// Two snapshots of a ring may hold some of the same bytes, and only those bytes tell so. Gives
// nothing if `later` does not go on from `earlier`.
std::optional<SnapshotOverlap> find_overlap(Bytes earlier, Bytes later);

}  // namespace kvmprof::trace
