// Follows the code from a frame's address to its function's return.
#pragma once

#include <optional>
#include <vector>

#include "kvmprof/unwind/cfi/call_frame_info.h"

#include "x86/code/code_view.h"
#include "x86/inference/frame_state.h"

namespace kvmprof::unwind {

// Where the caller's registers are, in terms of rsp and rbp at the frame's address.
struct CallerPlace {
  SymbolicValue cfa;
  SymbolicValue bp;
};

// One path from the frame's address, as far as `address`.
struct PathPoint {
  uint64_t address = 0;
  FrameState state;
  // The calls that it has passed, which may never return, and the branches to cold parts, which may
  // be empty.
  uint32_t doubts = 0;
  // rsp at the first call. The ABI has the CFA, and rsp at each call, at a multiple of 16.
  SymbolicValue aligned;
  // The longest jump forward while the frame stood, which leads from a cold part to the hot one.
  int32_t longest_jump = 0;
  uint64_t landing = 0;
  bool is_indirect_jump = false;

  bool allows_cfa(SymbolicValue cfa) const;
};

struct WayOut {
  std::vector<PathPoint> points;      // all that were seen, those with fewer doubts first
  std::optional<CallerPlace> caller;  // if the last point is a return
  bool has_calls = false;
  bool has_indirect_jumps = false;

  // Then the processor could go this very way, and nothing was assumed. Beside a jump table, the
  // branch for a value that cannot occur may lead anywhere.
  bool is_certain() const { return caller && points.back().doubts == 0 && !has_indirect_jumps; }
};

WayOut find_way_out(CodeView& code, uint64_t address, FramePlace place);

}  // namespace kvmprof::unwind
