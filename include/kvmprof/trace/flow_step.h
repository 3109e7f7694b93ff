#pragma once

#include <cstdint>

#include "kvmprof/trace/traced_instruction.h"

namespace kvmprof::trace {

// Why the path is not known for a while.
enum class Gap : uint8_t {
  BadPacket,
  NoCode,
  Mismatch,  // the trace does not fit the code
  Overflow,  // inside the CPU
  Lost,      // bytes of the trace are missing
  Endless,   // the code goes on and on without needing a packet
  // These two are known before decoding, and are no fault of the trace's bytes.
  FullBuffer,
  BetweenSnapshots,
};

// One thing that a CPU did.
struct FlowStep {
  enum class Kind : uint8_t {
    Instruction,  // `to` is set if it branched
    Transfer,     // a branch that no instruction made: an interrupt, or the trace's begin or end
    Gap,
    Transaction,  // one begins, commits or aborts
    Write,        // PTWRITE, with its operand in `value`
    Frequency,    // `value` is the new ratio of the core's clock to the bus's
    SyncPoint,    // `value` is its offset in the trace
  };

  Kind kind = Kind::Instruction;
  Gap gap = Gap::Lost;
  FlowFlags flags = 0;
  bool branched = false;
  bool from_guest = false;
  bool to_guest = false;
  CodeWidth width = CodeWidth::Bits64;
  TracedInstruction instruction;  // empty unless the kind is Instruction
  uint64_t from = 0;              // zero when unknown, as `to` is
  uint64_t to = 0;
  uint64_t value = 0;
  uint64_t guest_space = 0;  // differs between vCPUs, and between a guest's page tables
  uint64_t tsc = 0;          // of the last packet that was used; zero when unknown
  uint64_t ticks = 0;        // a finer guess at the TSC, which rises with each instruction
  uint64_t cycles = 0;       // all so far, if a CYC packet speaks of this very step
};

}  // namespace kvmprof::trace
