#pragma once

#include <optional>

#include "kvmprof/perfdata/format/tsc_conversion.h"
#include "kvmprof/perfdata/read/record_source.h"
#include "kvmprof/resolve/trace_settings.h"
#include "kvmprof/trace/flow_decoder.h"

namespace kvmprof::resolve {

// How a recording's Intel PT traces are to be read, and which events their samples belong to.
struct TracePlan {
  TraceSettings settings;
  perfdata::AuxTraces traces;
  trace::TraceFormat format;
  perfdata::TscConversion clock{.multiplier = 1};
  bool has_time = false;
  bool follows_switches = false;  // otherwise each piece names its thread
  bool has_snapshots = false;

  // Indexes of events.
  std::optional<size_t> branches;
  std::optional<size_t> instructions;
  std::optional<size_t> transactions;
  std::optional<size_t> writes;
  std::optional<size_t> frequencies;
  std::optional<size_t> sync_points;
};

// Adds those events to the source. Gives nothing without settings, or without a trace to decode.
std::optional<TracePlan> plan_traces(perfdata::RecordSource& source,
                                     const std::optional<TraceSettings>& settings,
                                     Diagnostics& diagnostics);

}  // namespace kvmprof::resolve
