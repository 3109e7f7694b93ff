#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "kvmprof/guest/memory/physical_memory.h"

namespace kvmprof::guest {

// A guest's RAM for as long as one vCPU is held, read in few system calls and a bounded number.
//
// Walks that start on one page of a stack need much the same pages and page-table entries, so each
// begins by reading, in one batch, what the last ones used. The walk then follows the entries as
// they are now: a wrong forecast costs further reads, and never gives old data.
class HeldMemory final : public PhysicalMemory {
 public:
  static constexpr size_t kMaxReads = 64;

  HeldMemory();

  // Forgets all that was read. `situation` is any number that like walks have in common.
  void begin(const PhysicalMemory& memory, uint64_t situation);
  // Remembers for the next walk what this one used.
  void end();

  // The page that starts at `address`, until the next begin(). Empty when it cannot be read.
  Bytes page(GuestPhysical address);
  bool is_exhausted() const { return reads_ == read_limit_; }
  // Allows as many reads again as a walk begins with, up to twice that in all.
  void allow_more_reads() { read_limit_ = std::min(reads_ + kMaxReads, kMaxReadsInAll); }

  // For page-table entries and members of structs: reads only the lines that they are in.
  bool read_all(std::span<const Piece> pieces) const override;
  PhysicalRanges touched(Range<GuestPhysical> range) const override {
    return memory_->touched(range);
  }

 private:
  static constexpr size_t kLineSize = 512;
  static constexpr size_t kMaxReadsInAll = 2 * kMaxReads;
  static constexpr size_t kMaxForecast = 96;
  static constexpr unsigned kForecastBits = 8;

  struct Block {
    GuestPhysical address;
    uint16_t size = 0;
    uint8_t idle_walks = 0;  // since one used it
  };
  struct Forecast {
    uint64_t situation = 0;
    size_t count = 0;
    std::array<Block, kMaxForecast> blocks;
  };

  Bytes block(GuestPhysical address, size_t size) const;
  void add(const Block& block) const;

  const PhysicalMemory* memory_ = nullptr;
  std::vector<Forecast> forecasts_;
  Forecast* forecast_;
  // Reading fills the cache. The two vectors run in parallel, and the pieces lie in `storage_`.
  mutable std::vector<Block> blocks_;
  mutable std::vector<Piece> pieces_;
  mutable ByteBuffer storage_;
  mutable size_t reads_ = 0;
  size_t read_limit_ = kMaxReads;
};

}  // namespace kvmprof::guest
