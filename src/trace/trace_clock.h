#pragma once

#include <intel-pt.h>

#include <cstdint>
#include <optional>

#include "kvmprof/trace/flow_decoder.h"

namespace kvmprof::trace {

// The host's TSC, as far as a trace's timing packets have told it. It never goes back.
class TraceClock {
 public:
  explicit TraceClock(const TraceFormat& format) : format_(format) {}

  // False for a TSC that is taken for a guest's own, and so ignored, as its TMA must be.
  bool set_tsc(uint64_t low_bits, uint64_t read_at_tsc, bool in_guest);
  void align_crystal(const pt_packet_tma& packet);
  void tick_crystal(uint8_t count);
  void add_cycles(uint64_t count);
  void set_ratio(uint8_t ratio) { ratio_ = ratio; }
  void count_instruction() { ++instructions_; }
  // Those on the way to a PSB's address ran before its TSC.
  void forget_instructions() { instructions_ = 0; }
  // After a gap, in which the crystal's 8 bits may have wrapped around.
  void forget_crystal() { crystal_.reset(); }

  uint64_t tsc() const { return tsc_; }
  uint64_t ticks() const { return tsc_ + instructions_; }
  // Allows two cycles for each instruction since the last timing packet.
  uint64_t estimate() const { return tsc_ == 0 ? 0 : tsc_ + in_ticks(2 * instructions_); }
  uint64_t cycles() const { return cycles_; }
  uint8_t ratio() const { return ratio_; }

 private:
  struct Crystal {
    uint64_t base_tsc;  // at the start of the MTC period in which the TMA came
    uint64_t ticks;     // since then
    uint8_t count;      // as the last MTC gave it, or would have
    uint8_t known_bits;
  };

  uint64_t in_ticks(uint64_t cycles) const;
  uint64_t crystal_in_ticks(uint64_t ticks) const;
  void move_to(uint64_t tsc);

  TraceFormat format_;
  uint64_t tsc_ = 0;
  uint64_t told_tsc_ = 0;  // by the last TSC or MTC packet
  uint64_t cycles_ = 0;
  uint64_t cycles_when_told_ = 0;
  uint64_t instructions_ = 0;
  uint8_t ratio_ = 0;
  std::optional<Crystal> crystal_;
};

}  // namespace kvmprof::trace
