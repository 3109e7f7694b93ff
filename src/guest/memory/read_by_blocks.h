#pragma once

#include <algorithm>

#include "kvmprof/guest/memory/physical_memory.h"

namespace kvmprof::guest {

// Serves `pieces` from a cache of aligned blocks. `block_at` gives no bytes for one that it lacks.
template <typename BlockAt>
bool read_by_blocks(std::span<const PhysicalMemory::Piece> pieces, size_t block_size,
                    const BlockAt& block_at) {
  for (auto [address, into] : pieces) {
    while (!into.empty()) {
      const size_t offset = address.value % block_size;
      const size_t size = std::min(into.size(), block_size - offset);
      const Bytes block = block_at(address - offset);
      if (block.empty()) return false;
      std::ranges::copy(block.subspan(offset, size), into.begin());
      address = address + size;
      into = into.subspan(size);
    }
  }
  return true;
}

}  // namespace kvmprof::guest
