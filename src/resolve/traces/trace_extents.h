#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "traces/trace_plan.h"

namespace kvmprof::resolve {

// A stretch of a trace, as it lies in the file.
struct TraceExtent {
  perfdata::AuxPiece piece;
  std::optional<trace::Gap> gap_before;
};

// For each AUX buffer, all that went through it: once, in order, and with the gaps marked.
std::vector<std::deque<TraceExtent>> lay_out_traces(const TracePlan& plan);

}  // namespace kvmprof::resolve
