#pragma once

#include <cstdint>

#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/resolve/store/stacks.h"
#include "kvmprof/trace/flow_step.h"

namespace kvmprof::resolve {

// The attr's type of those events made from a trace that no counter has a name for, as in perf.
inline constexpr uint32_t kSynthesizedType = 1U << 31;

// What a sample that was made from a hardware trace knows beyond its fields.
struct TraceDetail {
  const trace::FlowStep& step;
  bool is_branch = false;  // a sample of the event "branches"
  FrameId target{};        // only then
  // How many calls were open before the step, and after it.
  size_t depth_before = 0;
  size_t depth_after = 0;
  // Since the event's last sample that had them; zero when unknown.
  uint64_t instructions = 0;
  uint64_t cycles = 0;
  // For a change of frequency.
  uint64_t bus_khz = 0;
  uint8_t nominal_ratio = 0;
};

struct TraceError {
  perfdata::SampleId id;
  uint64_t address = 0;  // the last that was known
  trace::Gap gap = trace::Gap::Lost;
};

}  // namespace kvmprof::resolve
