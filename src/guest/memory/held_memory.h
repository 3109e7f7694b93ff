#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "kvmprof/guest/x86/mmu/paging.h"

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
  // Remembers for the next walk what this one used. Nothing may be read until that begins.
  void end();

  // Bytes within one page, until the next call. Empty when they cannot be read.
  Bytes view(GuestPhysical address, size_t size) const;
  bool is_exhausted() const { return reads_ == read_limit_; }
  // Allows as many reads again as a walk begins with, up to twice that in all.
  void allow_more_reads() { read_limit_ = std::min(reads_ + kMaxReads, kMaxReadsInAll); }

  bool read_all(std::span<const Piece> pieces) const override;
  PhysicalRanges touched(Range<GuestPhysical> range) const override {
    return memory_->touched(range);
  }

 private:
  static constexpr size_t kMaxReadsInAll = 2 * kMaxReads;
  static constexpr size_t kMaxForecast = 96;
  static constexpr size_t kMaxBlocks = kMaxForecast + kMaxReadsInAll;
  static constexpr unsigned kForecastBits = 8;
  static constexpr unsigned kIndexBits = 9;

  // What walks used of one page. Getting at a page costs as much as copying all of it, so the part
  // is in one piece.
  struct Block {
    GuestPhysical page;
    uint16_t start = kGuestPageSize;
    uint16_t end = 0;
    uint8_t idle_walks = 0;  // since one used it
    bool is_whole = false;   // this walk has read the rest of the page too
  };
  struct Forecast {
    uint64_t situation = 0;
    std::vector<Block> blocks;
  };
  using PageCopy = std::array<std::byte, kGuestPageSize>;

  uint8_t& index_entry(GuestPhysical page) const;
  Bytes widen(uint8_t& entry, GuestPhysical address, size_t size) const;

  const PhysicalMemory* memory_ = nullptr;
  std::vector<Forecast> forecasts_;
  Forecast* forecast_;
  std::vector<Piece> batch_;
  // Reading fills the cache. Each block's bytes have their places in the copy of the same number.
  mutable std::vector<Block> blocks_;
  std::unique_ptr<std::array<PageCopy, kMaxBlocks>> copies_;
  // A hash table of the blocks' numbers, counted from one.
  mutable std::array<uint8_t, size_t{1} << kIndexBits> index_{};
  mutable size_t reads_ = 0;
  size_t read_limit_ = kMaxReads;
};

}  // namespace kvmprof::guest
