#include "trace_clock.h"

#include <algorithm>

namespace kvmprof::trace {
namespace {

// The packet has 56 bits. The rest are those that bring it nearest to a known time.
uint64_t whole_tsc(uint64_t low_bits, uint64_t near) {
  const auto distance = static_cast<int64_t>((low_bits - near) << 8) >> 8;
  return near == 0 ? low_bits : near + static_cast<uint64_t>(distance);
}

}  // namespace

bool TraceClock::set_tsc(uint64_t low_bits, uint64_t read_at_tsc, bool in_guest) {
  const uint64_t tsc = whole_tsc(low_bits, tsc_ != 0 ? tsc_ : read_at_tsc);
  // In a guest the packet has the guest's TSC, unless `perf inject --vm-time-correlation` has
  // corrected it. A guest's own lies far off: before the last packet, or after the trace was read.
  constexpr uint64_t kLongestWait = uint64_t{1} << 36;
  const uint64_t earliest =
      tsc_ != 0 ? told_tsc_ : read_at_tsc - std::min(read_at_tsc, kLongestWait);
  if (in_guest && (tsc < earliest || (read_at_tsc != 0 && tsc > read_at_tsc))) return false;
  crystal_.reset();
  move_to(tsc);
  return true;
}

void TraceClock::align_crystal(const pt_packet_tma& packet) {
  if (tsc_ == 0 || format_.crystal_ticks == 0) return;
  const uint64_t into_period = packet.ctc & ((1U << format_.mtc_shift) - 1);
  crystal_ = {.base_tsc = told_tsc_ - packet.fc - crystal_in_ticks(into_period),
              .ticks = 0,
              .count = static_cast<uint8_t>(packet.ctc >> format_.mtc_shift),
              // A TMA has only the crystal's low 16 bits.
              .known_bits = static_cast<uint8_t>(0xffffU >> format_.mtc_shift)};
}

void TraceClock::tick_crystal(uint8_t count) {
  if (!crystal_) return;
  const uint64_t periods = ((count - crystal_->count - 1U) & crystal_->known_bits) + 1;
  crystal_->ticks += periods << format_.mtc_shift;
  crystal_->count = count;
  crystal_->known_bits = UINT8_MAX;
  move_to(crystal_->base_tsc + crystal_in_ticks(crystal_->ticks));
}

void TraceClock::add_cycles(uint64_t count) {
  cycles_ += count;
  if (tsc_ == 0 || ratio_ == 0 || format_.nominal_ratio == 0) return;
  tsc_ = std::max(tsc_, told_tsc_ + in_ticks(cycles_ - cycles_when_told_));
  instructions_ = 0;
}

uint64_t TraceClock::in_ticks(uint64_t cycles) const {
  return ratio_ == 0 || format_.nominal_ratio == 0 ? cycles
                                                   : cycles * format_.nominal_ratio / ratio_;
}

uint64_t TraceClock::crystal_in_ticks(uint64_t ticks) const {
  return ticks * format_.tsc_ticks / format_.crystal_ticks;
}

void TraceClock::move_to(uint64_t tsc) {
  told_tsc_ = tsc;
  cycles_when_told_ = cycles_;
  tsc_ = std::max(tsc_, tsc);
  instructions_ = 0;
}

}  // namespace kvmprof::trace
