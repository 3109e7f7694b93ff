#pragma once

#include <array>
#include <functional>
#include <map>
#include <tuple>

#include "kvmprof/resolve/trace_detail.h"

#include "stack_builder.h"
#include "traces/call_history.h"
#include "traces/trace_queue.h"

namespace kvmprof::resolve {

// Makes samples of the steps of traces.
class TraceSampler {
 public:
  // Gives a sample whose own frame and stack are still to be found.
  using Deliver = std::function<void(size_t event, const perfdata::Sample&, const TracedContext&,
                                     const TraceDetail&, SampleSink&)>;

  TraceSampler(const TracePlan& plan, StackBuilder& frames, Deliver deliver);

  // What is counted for each queue.
  struct Tally {
    struct Mark {
      uint64_t instructions = 0;
      uint64_t cycles = 0;
    };

    uint64_t instructions = 0;
    uint64_t sampled_instructions = 0;
    uint64_t period_number = 0;
    bool resumes = true;
    Mark branch_mark;
    Mark instruction_mark;
  };

  // For the queue's step, which is no gap.
  void take(TraceQueue& queue, Tally& tally, SampleSink& sink);
  // Nothing that the thread did before is known to hold any more.
  void forget(const perfdata::SampleId& thread);

 private:
  // Each CPU has an idle thread with the tid 0. The flag is for the guest that a thread runs.
  using HistoryKey = std::tuple<int32_t, int32_t, bool>;

  static HistoryKey key_of(const perfdata::SampleId& thread, bool in_guest) {
    return {thread.tid, thread.tid > 0 ? 0 : thread.cpu, in_guest};
  }
  CallHistory& history_of(const TraceQueue& queue);
  bool ends_period(const trace::FlowStep& step, Tally& tally) const;
  void take_branch(TraceQueue& queue, Tally& tally, SampleSink& sink);
  void send_branch(TraceQueue& queue, uint64_t from, uint64_t to, TraceDetail detail,
                   SampleSink& sink);
  void send(std::optional<size_t> event, TraceQueue& queue, uint64_t period, TraceDetail detail,
            SampleSink& sink);
  bool skips() { return samples_++ < plan_.settings.skipped_samples; }

  const TracePlan& plan_;
  StackBuilder& frames_;
  Deliver deliver_;
  trace::FlowFlags wanted_branches_ = trace::kBranch;
  uint64_t instructions_per_sample_ = 0;  // zero when the period is one of time
  uint64_t period_shift_ = 0;             // that is 2^this ticks
  uint64_t samples_ = 0;
  std::map<HistoryKey, CallHistory> histories_;
  ByteBuffer chain_;
  ByteBuffer branches_;
};

}  // namespace kvmprof::resolve
