#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "kvmprof/guest/memory/physical_memory.h"
#include "kvmprof/guest/x86/mmu/paging.h"

namespace kvmprof::guest {

// For following guesses: what the guest has not touched reads as zeros, and is not faulted in.
class TouchedMemory final : public PhysicalMemory {
 public:
  explicit TouchedMemory(const PhysicalMemory& memory)
      : memory_(memory), touched_(memory.touched()) {}

  bool read_all(std::span<const Piece> pieces) const override {
    std::vector<Piece> parts;
    parts.reserve(pieces.size());
    for (const Piece& piece : pieces) {
      const GuestPhysical end = piece.address + piece.into.size();
      std::fill_n(piece.into.data(), piece.into.size(), std::byte{0});  // memset, even under ASan
      auto range =
          std::ranges::upper_bound(touched_, piece.address, {}, &Range<GuestPhysical>::end);
      for (; range != touched_.end() && range->start < end; ++range) {
        const Range<GuestPhysical> part{std::max(range->start, piece.address),
                                        std::min(range->end, end)};
        parts.push_back({part.start, piece.into.subspan(part.start - piece.address, part.size())});
      }
    }
    return parts.empty() || memory_.read_all(parts);
  }

  std::vector<Range<GuestPhysical>> touched() const override { return touched_; }

  // Zeros also where the read fails.
  ByteBuffer copy(Range<GuestPhysical> range) const {
    ByteBuffer bytes(range.size());
    read(range.start, bytes);
    return bytes;
  }

  // `size` bytes from `start` and from the same place in each following page, back to back.
  ByteBuffer sample_pages(GuestPhysical start, size_t pages, size_t size) const {
    ByteBuffer bytes(pages * size);
    std::vector<Piece> pieces(pages);
    for (size_t page = 0; page < pages; ++page) {
      pieces[page] = {start + (page * kGuestPageSize),
                      MutableBytes(bytes).subspan(page * size, size)};
    }
    read_all(pieces);
    return bytes;
  }

 private:
  const PhysicalMemory& memory_;
  std::vector<Range<GuestPhysical>> touched_;
};

}  // namespace kvmprof::guest
