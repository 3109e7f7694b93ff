#pragma once

#include <array>
#include <deque>
#include <map>
#include <queue>
#include <vector>

#include "traces/trace_sampler.h"

namespace kvmprof::resolve {

// Decodes a recording's traces in step with its records, so that each instruction meets the thread
// and the maps of its own time.
class TraceReplay {
 public:
  TraceReplay(const TracePlan& plan, const perfdata::Metadata& metadata, Machines& machines,
              TracedCode code, TraceSampler sampler);

  // Delivers what happened before the record, which must not have taken effect yet.
  void catch_up_with(const perfdata::Record& record, SampleSink& sink);
  void finish(SampleSink& sink, Diagnostics& diagnostics);

 private:
  struct Lane {
    std::unique_ptr<TraceQueue> queue;
    TraceSampler::Tally tally;
  };
  using Turn = std::pair<uint64_t, size_t>;  // a time, and the lane whose step has it

  void run_until(uint64_t time, SampleSink& sink);
  void run_lanes_until(uint64_t time, SampleSink& sink);
  // Up to the first step that is later than `last`.
  void run_lane(Lane& lane, uint64_t last, SampleSink& sink);
  void apply(const perfdata::Sideband& record, SampleSink& sink);
  void switch_thread(int32_t cpu, int32_t pid, int32_t tid);
  void tell(const TraceError& error, SampleSink& sink);

  const TracePlan& plan_;
  const perfdata::Metadata& metadata_;
  TracedCode code_;
  TraceSampler sampler_;
  uint64_t machines_version_ = 0;
  std::vector<Lane> lanes_;
  std::map<int32_t, size_t> lane_of_cpu_;
  std::map<int32_t, size_t> lane_of_thread_;  // for a trace without times
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> turns_;
  size_t next_notice_ = 0;
  std::map<trace::Gap, uint64_t> gaps_;
};

}  // namespace kvmprof::resolve
