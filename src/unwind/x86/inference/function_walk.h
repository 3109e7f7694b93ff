// Follows the code from what may be a function's start to all that it reaches.
#pragma once

#include <optional>

#include "x86/code/code_view.h"
#include "x86/inference/frame_state.h"

namespace kvmprof::unwind {

struct FunctionWalk {
  struct Visit {
    FrameState state;
    uint64_t resumed_at = 0;  // behind the last call on the way here, if there was one
  };

  // By each instruction's address, and by the last byte of each call. Empty for a false start.
  absl::flat_hash_map<uint64_t, Visit> visits;
  // At the first indirect jump that has a frame, and so is no tail call.
  std::optional<FrameState> at_jump_table;
  uint64_t last_in_table_frame = 0;  // the highest address with that frame
  bool jumps_without_frame = false;  // indirectly
  // The highest rsp at a call or at the jump table, and so that with no arguments pushed.
  int32_t body_sp = INT32_MIN;
  bool returns = false;
  bool calls = false;
};

// The compiler moves a function's cold part away, to before the start.
enum class ColdParts : uint8_t { Skip, Enter };

FunctionWalk walk_function(CodeView& code, uint64_t start, ColdParts cold_parts);

// Whether one rule can describe both states.
bool is_same_frame(const FrameState& one, const FrameState& other);

}  // namespace kvmprof::unwind
