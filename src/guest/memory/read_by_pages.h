#pragma once

#include <algorithm>
#include <cstring>

#include "kvmprof/guest/x86/mmu/paging.h"

namespace kvmprof::guest {

// Serves `pieces` from a cache. `view` gives the bytes at an address within its page, or none.
bool read_by_pages(std::span<const PhysicalMemory::Piece> pieces, const auto& view) {
  for (auto [address, into] : pieces) {
    while (!into.empty()) {
      const Bytes part =
          view(address, std::min(into.size(), kGuestPageSize - (address.value % kGuestPageSize)));
      if (part.empty()) return false;
      std::memcpy(into.data(), part.data(), part.size());
      address = address + part.size();
      into = into.subspan(part.size());
    }
  }
  return true;
}

}  // namespace kvmprof::guest
