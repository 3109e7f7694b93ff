#pragma once

#include <vector>

#include "ram/layout/ram_blocks.h"
#include "ram/layout/ram_layout.h"

namespace kvmprof::kvm {

using Sizes = std::vector<uint64_t>;
using GuestRanges = std::vector<Range<GuestPhysical>>;

constexpr uint64_t kPage = 4096;

inline Range<GuestPhysical> guest_range(uint64_t start, uint64_t size) {
  return {GuestPhysical(start), GuestPhysical(start + size)};
}

inline RamLayout around_hole(uint64_t low_at, uint64_t low, uint64_t high_at, uint64_t high) {
  return {{{guest_range(0, low), VmmAddress(low_at)},
           {guest_range(4 * kGiB, high), VmmAddress(high_at)}}};
}

}  // namespace kvmprof::kvm
