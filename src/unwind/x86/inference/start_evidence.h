// What the walk from a function's start and the way out of a frame say together.
#pragma once

#include <optional>

#include "kvmprof/base/lazy.h"

#include "x86/code/landmarks.h"
#include "x86/inference/function_walk.h"
#include "x86/inference/way_out.h"

namespace kvmprof::unwind {

// `inside` is the state at the same point, as the walk from the function's start found it.
std::optional<CallerPlace> join_paths(const PathPoint& point, const FrameState& inside);

// Whether the return at the end of `way` finds the frame as the start has left it.
bool fits_return(const WayOut& way, const PathPoint& point, const FrameState& inside,
                 const CallerPlace& caller);

struct PossibleStart {
  uint64_t address = 0;
  const FunctionWalk& walk;
  bool is_nearest = false;  // no other function lies between it and the frame's address
};

enum class StartWeight : uint8_t {
  Unrelated,
  Confirmed,
  Unconfirmed,   // good enough unless an earlier start is better
  Doubtful,      // no earlier start will be better, but the address may lie in a cold part
  Contradicted,  // it is the function's own, and the way out disagrees
};

struct StartEvidence {
  StartWeight weight = StartWeight::Unrelated;
  std::optional<CallerPlace> caller;
};

StartEvidence weigh_start(CodeView& code, const PossibleStart& start, const WayOut& way,
                          const Lazy<LeadIn>& lead_in);

}  // namespace kvmprof::unwind
