#pragma once

#include <span>
#include <vector>

#include "kvmprof/guest/memory/physical_memory.h"

namespace kvmprof::guest {

// For following guesses: what the guest has not touched reads as zeros, and is not faulted in.
class TouchedMemory final : public PhysicalMemory {
 public:
  explicit TouchedMemory(const PhysicalMemory& memory)
      : memory_(memory), touched_(memory.touched()) {}

  bool read_all(std::span<const Piece> pieces) const override;
  std::vector<Range<GuestPhysical>> touched() const override { return touched_; }

  // Zeros also where the read fails.
  ByteBuffer copy(Range<GuestPhysical> range) const;
  // `size` bytes from `start` and from the same place in each following page, back to back.
  ByteBuffer sample_pages(GuestPhysical start, size_t pages, size_t size) const;

 private:
  const PhysicalMemory& memory_;
  std::vector<Range<GuestPhysical>> touched_;
};

}  // namespace kvmprof::guest
