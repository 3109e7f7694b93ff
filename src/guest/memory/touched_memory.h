#pragma once

#include <span>

#include "kvmprof/guest/memory/physical_memory.h"

namespace kvmprof::guest {

// For following guesses: what the guest has not touched, or what is no RAM, reads as zeros.
class TouchedMemory final : public PhysicalMemory {
 public:
  // With Swapped::Zeros, so do pages that a read would have to swap in.
  enum class Swapped : uint8_t { Read, Zeros };

  explicit TouchedMemory(const PhysicalMemory& memory, Swapped swapped = Swapped::Read)
      : memory_(memory), swapped_(swapped) {}

  // The pieces must rise, and should lie close together.
  bool read_all(std::span<const Piece> pieces) const override;
  PhysicalRanges touched(Range<GuestPhysical> range) const override {
    return swapped_ == Swapped::Read ? memory_.touched(range) : memory_.resident(range);
  }

  // Zeros also where the read fails.
  ByteBuffer copy(Range<GuestPhysical> range) const;
  // `size` bytes from `start` and from the same place in each following page, back to back.
  ByteBuffer sample_pages(GuestPhysical start, size_t pages, size_t size) const;

 private:
  const PhysicalMemory& memory_;
  Swapped swapped_;
};

}  // namespace kvmprof::guest
