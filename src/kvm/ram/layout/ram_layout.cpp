#include "ram/layout/ram_layout.h"

#include <utility>

#include "kvmprof/base/ranges.h"

namespace kvmprof::kvm {

RamLayout RamLayout::identity(std::vector<Range<VmmAddress>> ranges) {
  RamLayout layout;
  for (const auto [start, end] : united(std::move(ranges))) {
    layout.memslots.push_back({{GuestPhysical(start.value), GuestPhysical(end.value)}, start});
  }
  return layout;
}

const Memslot* RamLayout::memslot_at(GuestPhysical address) const {
  for (const Memslot& memslot : memslots) {
    if (memslot.guest.contains(address)) return &memslot;
  }
  return nullptr;
}

std::optional<VmmAddress> RamLayout::to_vmm(GuestPhysical address) const {
  const Memslot* memslot = memslot_at(address);
  if (memslot == nullptr) return std::nullopt;
  return memslot->vmm + (address - memslot->guest.start);
}

std::optional<GuestPhysical> RamLayout::to_guest(VmmAddress address) const {
  for (const Memslot& memslot : memslots) {
    if (memslot.in_vmm().contains(address)) return memslot.guest.start + (address - memslot.vmm);
  }
  return std::nullopt;
}

uint64_t RamLayout::size() const {
  uint64_t size = 0;
  for (const Memslot& memslot : memslots) size += memslot.guest.size();
  return size;
}

RamLayout RamLayout::within(std::span<const Range<GuestPhysical>> ranges) const {
  RamLayout layout;
  for (const Memslot& memslot : memslots) {
    for (const Range<GuestPhysical> range : ranges) {
      const Range part = intersection(memslot.guest, range);
      if (part.empty()) continue;
      layout.memslots.push_back(
          {part, memslot.vmm + (part.start - memslot.guest.start), memslot.doubtful});
    }
  }
  return layout;
}

}  // namespace kvmprof::kvm
