#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kvmprof/base/address.h"

namespace kvmprof::kvm {

// Where a guest's RAM lies in its VMM.
struct RamLayout {
  struct Region {
    Range<GuestPhysical> guest;
    VmmAddress vmm;
    bool doubtful = false;  // it may be the VMM's own memory, and so cannot be read

    Range<VmmAddress> in_vmm() const { return {vmm, vmm + guest.size()}; }
    bool operator==(const Region&) const = default;
  };

  // For guest addresses that equal the VMM's. The ranges may overlap.
  static RamLayout identity(std::vector<Range<VmmAddress>> ranges);

  // Null outside the RAM.
  const Region* region_at(GuestPhysical address) const;
  std::optional<VmmAddress> to_vmm(GuestPhysical address) const;
  std::optional<GuestPhysical> to_guest(VmmAddress address) const;
  uint64_t size() const;

  // The parts that lie in `ranges`, which rise and do not overlap.
  RamLayout within(std::span<const Range<GuestPhysical>> ranges) const;

  bool operator==(const RamLayout&) const = default;

  std::vector<Region> regions;  // by rising guest address
};

}  // namespace kvmprof::kvm
