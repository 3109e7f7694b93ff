#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "kvmprof/guest/memory/physical_memory.h"

namespace kvmprof::guest {

// A guest's RAM for work that is not worth a page fault. What the host has swapped out cannot be
// read, and all reads are counted. For one thread.
class MeteredMemory final : public PhysicalMemory {
 public:
  explicit MeteredMemory(std::shared_ptr<const PhysicalMemory> memory)
      : memory_(std::move(memory)) {}

  // Since the last call.
  uint64_t take_bytes_read() { return std::exchange(bytes_read_, 0); }

  bool read_all(std::span<const Piece> pieces) const override {
    const auto is_resident = [this](const Piece& piece) {
      bytes_read_ += piece.into.size();
      const Range<GuestPhysical> range{piece.address, piece.address + piece.into.size()};
      const PhysicalRanges parts = memory_->resident(range);
      return parts.size() == 1 && parts.front().start <= range.start &&
             parts.front().end >= range.end;
    };
    return std::ranges::all_of(pieces, is_resident) && memory_->read_all(pieces);
  }

  PhysicalRanges touched(Range<GuestPhysical> range) const override {
    return memory_->touched(range);
  }

 private:
  std::shared_ptr<const PhysicalMemory> memory_;
  mutable uint64_t bytes_read_ = 0;
};

}  // namespace kvmprof::guest
