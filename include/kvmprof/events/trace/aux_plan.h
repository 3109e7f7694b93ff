// How a hardware trace is recorded.
#pragma once

#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/events/catalog/event_catalog.h"
#include "kvmprof/events/catalog/pmu.h"
#include "kvmprof/events/open/targets.h"
#include "kvmprof/events/settings.h"
#include "kvmprof/perfdata/format/tsc_conversion.h"

namespace kvmprof::events {

struct EventPlan;

struct AuxPlan {
  // Except for Whole, the CPU overwrites the oldest part.
  enum class Kept : uint8_t { Whole, Snapshots, Samples };
  // With perf's numbers.
  enum class Switches : uint8_t { None = 0, OfTargets = 2, OfWholeCpus = 3 };

  size_t event = 0;
  Pmu pmu;
  Kept kept = Kept::Whole;
  Switches switches = Switches::None;
  AuxSettings::Snapshots snapshots;
  bool per_thread = false;  // otherwise each CPU has a buffer
  bool is_frugal = false;   // the user may lock little memory
  size_t buffer_size = 0;
  size_t ring_size = 0;  // for the records of the trace's group
};

// Sets EventPlan::aux if one of the events is a trace, and adds an event for the switches.
// Throws Error, also when the settings ask something of a trace and there is none.
void plan_aux(EventPlan& plan, const SamplingSettings& sampling, const Targets& targets,
              const KernelFolders& folders, Diagnostics& diagnostics);

// The words of AUXTRACE_INFO, from which a decoder learns how the trace was made.
std::vector<uint64_t> describe_aux(const EventPlan& plan, const perfdata::TscConversion& clock);

}  // namespace kvmprof::events
