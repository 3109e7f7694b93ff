// From the bytes of one Intel PT trace, and the code that ran, to the path that the CPU took.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "kvmprof/trace/flow_step.h"

namespace kvmprof::trace {

// How the hardware was set up.
struct TraceFormat {
  bool compresses_returns = true;
  uint8_t mtc_shift = 0;  // an MTC packet comes every 2^this ticks of the crystal
  // The TSC makes this many ticks for so many of the crystal's.
  uint32_t tsc_ticks = 0;
  uint32_t crystal_ticks = 0;
  uint8_t nominal_ratio = 0;  // of the TSC to the bus's clock
};

// Some bytes of a trace. A packet may begin in one part and end in the next.
struct TracePart {
  ByteBuffer bytes;
  uint64_t offset = 0;
  uint64_t read_at_tsc = 0;  // when the recorder took it out of the buffer; zero when unknown
  std::optional<Gap> gap_before;
};

class TraceInput {
 public:
  virtual ~TraceInput() = default;
  // Nothing at the end.
  virtual std::optional<TracePart> next_part() = 0;
  // Null when that code cannot be had. The result lasts until the next call.
  virtual const TracedInstruction* instruction_at(uint64_t address, CodeWidth width,
                                                  bool in_guest) = 0;
};

// libipt cuts the bytes into packets, and this class walks the code. libipt's own walkers give up
// until the next PSB wherever code is missing, as that of a guest's programs always is; this one
// goes on at the next packet with an address. Memory is constant, and time follows the bytes.
class FlowDecoder {
 public:
  // Loads libipt, or throws Error.
  FlowDecoder(const TraceFormat& format, TraceInput& input);
  ~FlowDecoder();

  // Null at the end. Asks for no code beyond the step, which lasts until the next call.
  const FlowStep* next();

 private:
  class Walk;
  std::unique_ptr<Walk> walk_;
};

}  // namespace kvmprof::trace
