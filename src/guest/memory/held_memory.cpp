#include "memory/held_memory.h"

#include "kvmprof/guest/x86/mmu/paging.h"

#include "memory/read_by_blocks.h"

namespace kvmprof::guest {
namespace {

// A block in the batch costs a small part of what a read of its own does.
constexpr uint8_t kMaxIdleWalks = 6;

}  // namespace

HeldMemory::HeldMemory()
    : forecasts_(size_t{1} << kForecastBits),
      forecast_(forecasts_.data()),
      storage_((kMaxForecast + kMaxReadsInAll) * kGuestPageSize) {
  blocks_.reserve(kMaxForecast + kMaxReadsInAll);
  pieces_.reserve(kMaxForecast + kMaxReadsInAll);
}

void HeldMemory::begin(const PhysicalMemory& memory, uint64_t situation) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const Forecast& previous = *forecast_;
  forecast_ = &forecasts_[situation * kGoldenRatio >> (64 - kForecastBits)];
  const bool is_known = forecast_->situation == situation;
  forecast_->situation = situation;
  memory_ = &memory;
  reads_ = 0;
  read_limit_ = kMaxReads;
  blocks_.clear();
  pieces_.clear();

  // A new situation has at least the kernel's upper page tables in common with the last.
  const Forecast& source = is_known ? *forecast_ : previous;
  for (const Block& block : std::span(source.blocks).first(source.count)) {
    const int idle_walks = is_known ? block.idle_walks + 1 : kMaxIdleWalks;
    add({block.address, block.size, static_cast<uint8_t>(idle_walks)});
  }
  if (!pieces_.empty() && !memory.read_all(pieces_)) {
    blocks_.clear();
    pieces_.clear();
  }
}

void HeldMemory::end() {
  std::ranges::sort(blocks_, {}, &Block::idle_walks);
  const auto stale = std::ranges::lower_bound(blocks_, kMaxIdleWalks, {}, &Block::idle_walks);
  forecast_->count = std::min(static_cast<size_t>(stale - blocks_.begin()), kMaxForecast);
  std::copy_n(blocks_.begin(), forecast_->count, forecast_->blocks.begin());
}

Bytes HeldMemory::page(GuestPhysical address) { return block(address, kGuestPageSize); }

bool HeldMemory::read_all(std::span<const Piece> pieces) const {
  return read_by_blocks(pieces, kLineSize,
                        [this](GuestPhysical line) { return block(line, kLineSize); });
}

Bytes HeldMemory::block(GuestPhysical address, size_t size) const {
  for (size_t i = 0; i < blocks_.size(); ++i) {
    if (blocks_[i].address != address || blocks_[i].size != size) continue;
    blocks_[i].idle_walks = 0;
    return pieces_[i].into;
  }
  if (is_exhausted()) return {};
  add({address, static_cast<uint16_t>(size)});
  // An address outside the RAM is refused without a system call, and so does not count.
  if (!memory_->read(address, pieces_.back().into)) {
    blocks_.pop_back();
    pieces_.pop_back();
    return {};
  }
  ++reads_;
  return pieces_.back().into;
}

void HeldMemory::add(const Block& block) const {
  std::byte* const free =
      pieces_.empty() ? storage_.data() : std::to_address(pieces_.back().into.end());
  pieces_.push_back({block.address, {free, block.size}});
  blocks_.push_back(block);
}

}  // namespace kvmprof::guest
