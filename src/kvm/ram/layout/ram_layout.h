#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kvmprof/kvm/ram/memslots.h"

namespace kvmprof::kvm {

// Where a guest's RAM lies in its VMM, as KVM says or as it was inferred.
struct RamLayout {
  // For guest addresses that equal the VMM's. The ranges may overlap.
  static RamLayout identity(std::vector<Range<VmmAddress>> ranges);

  // Null outside the RAM.
  const Memslot* memslot_at(GuestPhysical address) const;
  std::optional<VmmAddress> to_vmm(GuestPhysical address) const;
  std::optional<GuestPhysical> to_guest(VmmAddress address) const;
  uint64_t size() const;

  // The parts that lie in `ranges`, which rise and do not overlap.
  RamLayout within(std::span<const Range<GuestPhysical>> ranges) const;

  bool operator==(const RamLayout&) const = default;

  std::vector<Memslot> memslots;  // by rising guest address
};

}  // namespace kvmprof::kvm
