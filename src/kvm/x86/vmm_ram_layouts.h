// The ways in which VMMs put a guest's RAM around the PCI hole, and how to tell them apart.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kvmprof/base/os/process_maps.h"

#include "discover/vmm_command_line.h"
#include "ram/layout/ram_layout.h"

namespace kvmprof::kvm {

constexpr GuestPhysical kAboveHole{uint64_t{4} << 30};

// A bounded number, the likeliest first. None has less RAM than `smallest`.
std::vector<RamLayout> candidate_layouts(std::span<const ProcessMapping> maps,
                                         const StatedRam& stated, uint64_t smallest);

// What remains of `layout` if the guest has RAM in the rising ranges `seen`, give or take what its
// firmware keeps. The part above the hole is kept only if the hole starts where the guest sees it.
RamLayout confirmed_part(const RamLayout& layout, std::span<const Range<GuestPhysical>> seen);

// The part that is the same wherever the hole starts.
RamLayout part_below_any_hole(const RamLayout& layout, const StatedRam& stated);

}  // namespace kvmprof::kvm
