#pragma once

#include <algorithm>
#include <array>

#include "kvmprof/guest/x86/mmu/paging.h"

#include "memory/read_by_pages.h"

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

  bool read_all(std::span<const Piece> pieces) const override {
    return read_by_pages(pieces, [this](GuestPhysical address, size_t size) {
      const size_t offset = address.value % kGuestPageSize;
      return ByteReader(page(address - offset)).at(offset).bytes(size);
    });
  }

  PhysicalRanges touched(Range<GuestPhysical> range) const override {
    return memory_.touched(range);
  }

 private:
  static constexpr size_t kSlots = 24;

  struct Page {
    GuestPhysical start;
    uint64_t last_use = 0;  // zero for a free slot
  };

  Bytes page(GuestPhysical start) const {
    auto* slot = std::ranges::find_if(
        pages_, [&](const Page& page) { return page.last_use != 0 && page.start == start; });
    const bool is_cached = slot != pages_.end();
    if (!is_cached) slot = std::ranges::min_element(pages_, {}, &Page::last_use);
    const auto index = static_cast<size_t>(slot - pages_.begin());
    const MutableBytes bytes =
        MutableBytes(storage_).subspan(index * kGuestPageSize, kGuestPageSize);
    if (!is_cached) {
      if (allowance_ == 0) return {};
      --allowance_;
      *slot = {};
      if (!memory_.read(start, bytes)) return {};
    }
    *slot = {start, ++uses_};
    return bytes;
  }

  const PhysicalMemory& memory_;
  mutable size_t allowance_;
  mutable uint64_t uses_ = 0;
  mutable std::array<Page, kSlots> pages_;
  mutable ByteBuffer storage_;
};

}  // namespace kvmprof::guest
