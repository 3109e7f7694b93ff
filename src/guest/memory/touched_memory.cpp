#include "memory/touched_memory.h"

#include <algorithm>

#include "kvmprof/guest/x86/mmu/paging.h"

namespace kvmprof::guest {

bool TouchedMemory::read_all(std::span<const Piece> pieces) const {
  if (pieces.empty()) return true;
  const PhysicalRanges ranges =
      touched({pieces.front().address, pieces.back().address + pieces.back().into.size()});
  std::vector<Piece> parts;
  parts.reserve(pieces.size());
  for (const Piece& piece : pieces) {
    const GuestPhysical end = piece.address + piece.into.size();
    GuestPhysical filled = piece.address;
    const auto fill_up_to = [&](GuestPhysical limit) {
      // memset, even under ASan
      std::fill_n(piece.into.data() + (filled - piece.address), limit - filled, std::byte{0});
    };
    auto range = std::ranges::upper_bound(ranges, piece.address, {}, &Range<GuestPhysical>::end);
    for (; range != ranges.end() && range->start < end; ++range) {
      const Range<GuestPhysical> part{std::max(range->start, piece.address),
                                      std::min(range->end, end)};
      parts.push_back({part.start, piece.into.subspan(part.start - piece.address, part.size())});
      fill_up_to(part.start);
      filled = part.end;
    }
    fill_up_to(end);
  }
  return parts.empty() || memory_.read_all(parts);
}

ByteBuffer TouchedMemory::copy(Range<GuestPhysical> range) const {
  ByteBuffer bytes(range.size());
  read(range.start, bytes);
  return bytes;
}

ByteBuffer TouchedMemory::sample_pages(GuestPhysical start, size_t pages, size_t size) const {
  ByteBuffer bytes(pages * size);
  std::vector<Piece> pieces(pages);
  for (size_t page = 0; page < pages; ++page) {
    pieces[page] = {start + (page * kGuestPageSize),
                    MutableBytes(bytes).subspan(page * size, size)};
  }
  read_all(pieces);
  return bytes;
}

}  // namespace kvmprof::guest
