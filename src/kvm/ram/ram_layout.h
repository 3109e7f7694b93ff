#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kvmprof/base/address.h"

namespace kvmprof::kvm {

// Where a guest's RAM lies in its VMM. KVM does not show its memslots, so they are inferred.
struct RamLayout {
  struct Memslot {
    Range<GuestPhysical> guest;
    VmmAddress vmm;
    bool doubtful = false;  // perhaps the VMM's own memory, and so not to be read

    Range<VmmAddress> in_vmm() const { return {vmm, vmm + guest.size()}; }
    bool operator==(const Memslot&) const = default;
  };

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
