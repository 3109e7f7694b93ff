#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace kvmprof::unwind {

// Why an unwind ended.
enum class StopReason : uint8_t {
  Complete,      // at the outermost frame
  StackCut,      // the copy of the stack is too short
  DepthLimit,    // the stack has more frames than were asked for
  NoUnwindInfo,  // nothing describes the code, and no frame pointer leads on
  UnmappedCode,  // an address lies in no mapping
  Unreadable,    // a saved register lies in memory that is not known
  BadRule,       // the description cannot be followed, or takes too much work
  NoProgress,    // the stack pointer did not advance
};

constexpr size_t kStopReasons = static_cast<size_t>(StopReason::NoProgress) + 1;

// How many unwinds ended for each reason.
using StopCounts = std::array<uint64_t, kStopReasons>;

constexpr std::string_view stop_reason_name(StopReason reason) {
  constexpr std::array<std::string_view, kStopReasons> kNames = {
      "complete",      "stack cut",  "depth limit", "no unwind info",
      "unmapped code", "unreadable", "bad rule",    "no progress"};
  return kNames[static_cast<size_t>(reason)];
}

}  // namespace kvmprof::unwind
