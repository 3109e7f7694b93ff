#include "ram/ram_layout.h"

#include <utility>

#include "kvmprof/base/ranges.h"

namespace kvmprof::kvm {

RamLayout RamLayout::identity(std::vector<Range<VmmAddress>> ranges) {
  RamLayout layout;
  for (const auto [start, end] : united(std::move(ranges))) {
    layout.regions.push_back({{GuestPhysical(start.value), GuestPhysical(end.value)}, start});
  }
  return layout;
}

const RamLayout::Region* RamLayout::region_at(GuestPhysical address) const {
  for (const Region& region : regions) {
    if (region.guest.contains(address)) return &region;
  }
  return nullptr;
}

std::optional<VmmAddress> RamLayout::to_vmm(GuestPhysical address) const {
  const Region* region = region_at(address);
  if (region == nullptr) return std::nullopt;
  return region->vmm + (address - region->guest.start);
}

std::optional<GuestPhysical> RamLayout::to_guest(VmmAddress address) const {
  for (const Region& region : regions) {
    if (region.in_vmm().contains(address)) return region.guest.start + (address - region.vmm);
  }
  return std::nullopt;
}

uint64_t RamLayout::size() const {
  uint64_t size = 0;
  for (const Region& region : regions) size += region.guest.size();
  return size;
}

RamLayout RamLayout::within(std::span<const Range<GuestPhysical>> ranges) const {
  RamLayout layout;
  for (const Region& region : regions) {
    for (const Range<GuestPhysical> range : ranges) {
      const Range part = intersection(region.guest, range);
      if (part.empty()) continue;
      layout.regions.push_back(
          {part, region.vmm + (part.start - region.guest.start), region.doubtful});
    }
  }
  return layout;
}

}  // namespace kvmprof::kvm
