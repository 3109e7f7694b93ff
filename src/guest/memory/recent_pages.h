#pragma once

#include <array>

#include "kvmprof/guest/x86/mmu/paging.h"

namespace kvmprof::guest {

// A running guest's RAM for one thread's walk, which comes back to the same few pages.
class RecentPages final : public PhysicalMemory {
 public:
  // After `allowance` reads of `memory`, all further ones fail.
  RecentPages(const PhysicalMemory& memory, size_t allowance)
      : memory_(memory), allowance_(allowance), storage_(kSlots * kGuestPageSize) {}

  size_t allowance() const { return allowance_; }
  // What is read next is as it is now.
  void forget() { pages_ = {}; }

  bool read_all(std::span<const Piece> pieces) const override;
  std::vector<Range<GuestPhysical>> touched() const override { return memory_.touched(); }

 private:
  static constexpr size_t kSlots = 24;

  struct Page {
    GuestPhysical start;
    uint64_t last_use = 0;  // zero for a free slot
  };

  Bytes page(GuestPhysical start) const;

  const PhysicalMemory& memory_;
  mutable size_t allowance_;
  mutable uint64_t uses_ = 0;
  mutable std::array<Page, kSlots> pages_;
  mutable ByteBuffer storage_;
};

}  // namespace kvmprof::guest
