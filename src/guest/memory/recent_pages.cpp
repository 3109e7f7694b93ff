#include "memory/recent_pages.h"

#include <algorithm>

#include "memory/read_by_blocks.h"

namespace kvmprof::guest {

bool RecentPages::read_all(std::span<const Piece> pieces) const {
  return read_by_blocks(pieces, kGuestPageSize, [this](GuestPhysical at) { return page(at); });
}

Bytes RecentPages::page(GuestPhysical start) const {
  auto* slot = std::ranges::find_if(
      pages_, [&](const Page& page) { return page.last_use != 0 && page.start == start; });
  const bool is_cached = slot != pages_.end();
  if (!is_cached) slot = std::ranges::min_element(pages_, {}, &Page::last_use);
  const auto index = static_cast<size_t>(slot - pages_.begin());
  const MutableBytes bytes = MutableBytes(storage_).subspan(index * kGuestPageSize, kGuestPageSize);
  if (!is_cached) {
    if (allowance_ == 0) return {};
    --allowance_;
    *slot = {};
    if (!memory_.read(start, bytes)) return {};
  }
  *slot = {start, ++uses_};
  return bytes;
}

}  // namespace kvmprof::guest
