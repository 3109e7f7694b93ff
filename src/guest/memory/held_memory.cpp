#include "memory/held_memory.h"

#include "memory/read_by_pages.h"

namespace kvmprof::guest {
namespace {

// A block in the batch costs about a quarter of what a read of its own does.
constexpr uint8_t kMaxIdleWalks = 4;
// The next walk often needs a little more of a page than the last one did.
constexpr size_t kLineSize = 256;

constexpr size_t scatter(uint64_t key, unsigned bits) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  return key * kGoldenRatio >> (64 - bits);
}

}  // namespace

HeldMemory::HeldMemory()
    : forecasts_(size_t{1} << kForecastBits),
      forecast_(forecasts_.data()),
      copies_(std::make_unique_for_overwrite<std::array<PageCopy, kMaxBlocks>>()) {
  static_assert(kMaxBlocks <= UINT8_MAX && kMaxBlocks < size_t{1} << kIndexBits);
  blocks_.reserve(kMaxBlocks);
  batch_.reserve(kMaxForecast);
}

void HeldMemory::begin(const PhysicalMemory& memory, uint64_t situation) {
  const Forecast& previous = *forecast_;
  forecast_ = &forecasts_[scatter(situation, kForecastBits)];
  const bool is_known = forecast_->situation == situation;
  forecast_->situation = situation;
  memory_ = &memory;
  reads_ = 0;
  read_limit_ = kMaxReads;
  std::ranges::fill(index_, 0);

  // A new situation has at least the kernel's upper page tables in common with the last.
  blocks_ = (is_known ? *forecast_ : previous).blocks;
  batch_.resize(blocks_.size());
  for (size_t number = 0; Block& block : blocks_) {
    block.idle_walks = is_known ? static_cast<uint8_t>(block.idle_walks + 1) : kMaxIdleWalks;
    block.is_whole = false;
    batch_[number] = {block.page + block.start,
                      MutableBytes((*copies_)[number]).first(block.end).subspan(block.start)};
    index_entry(block.page) = static_cast<uint8_t>(++number);
  }
  if (!batch_.empty() && !memory.read_all(batch_)) {
    blocks_.clear();
    std::ranges::fill(index_, 0);
  }
}

void HeldMemory::end() {
  std::erase_if(blocks_, [](const Block& block) { return block.idle_walks >= kMaxIdleWalks; });
  if (blocks_.size() > kMaxForecast) {
    std::ranges::sort(blocks_, {}, &Block::idle_walks);
    blocks_.resize(kMaxForecast);
  }
  forecast_->blocks = blocks_;
}

Bytes HeldMemory::view(GuestPhysical address, size_t size) const {
  const size_t offset = address.value % kGuestPageSize;
  uint8_t& entry = index_entry(address - offset);
  if (entry == 0) return widen(entry, address, size);
  Block& block = blocks_[entry - 1];
  if (offset < block.start || offset + size > block.end) return widen(entry, address, size);
  block.idle_walks = 0;
  return Bytes((*copies_)[entry - 1]).subspan(offset, size);
}

bool HeldMemory::read_all(std::span<const Piece> pieces) const {
  return read_by_pages(pieces,
                       [this](GuestPhysical address, size_t size) { return view(address, size); });
}

// That of the page's block, or else the free one that such a block would get.
uint8_t& HeldMemory::index_entry(GuestPhysical page) const {
  size_t place = scatter(page.value, kIndexBits);
  while (index_[place] != 0 && blocks_[index_[place] - 1].page != page) {
    place = (place + 1) % index_.size();
  }
  return index_[place];
}

// For bytes that the forecast lacks. The whole page is read, so that it takes no second read.
Bytes HeldMemory::widen(uint8_t& entry, GuestPhysical address, size_t size) const {
  const size_t offset = address.value % kGuestPageSize;
  const size_t number = entry != 0 ? entry - size_t{1} : blocks_.size();
  if (entry == 0 || !blocks_[number].is_whole) {
    // An address outside the RAM is refused without a system call, and so does not count.
    if (is_exhausted() || !memory_->read(address - offset, (*copies_)[number])) return {};
    ++reads_;
  }
  if (entry == 0) {
    blocks_.push_back({address - offset});
    entry = static_cast<uint8_t>(blocks_.size());
  }
  Block& block = blocks_[number];
  block.start = std::min(block.start, static_cast<uint16_t>(align_down(offset, kLineSize)));
  block.end = std::max(block.end, static_cast<uint16_t>(align_up(offset + size, kLineSize)));
  block.idle_walks = 0;
  block.is_whole = true;
  return Bytes((*copies_)[number]).subspan(offset, size);
}

}  // namespace kvmprof::guest
