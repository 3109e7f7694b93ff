#pragma once

#include <chrono>

#include "kvmprof/probe/client/probe.h"

#include "guests/guest_synthesizer.h"
#include "guests/guest_timeline.h"

namespace kvmprof::record {

// The recorder's side of one VM that it looks into: owns the probe, and writes what that finds.
class WatchedVm {
 public:
  WatchedVm(const probe::ProbeSettings& settings, RecordSink& sink, GuestSynthesizer& synthesizer,
            Diagnostics& diagnostics);

  const std::string& label() const { return label_; }
  probe::Probe& probe() { return probe_; }
  const probe::Probe& probe() const { return probe_; }

  // Each appends the tracers' samples to `samples`.
  void receive(ByteBuffer& samples);
  void stop(ByteBuffer& samples);

  // Whether the first search for a kernel is over.
  bool has_answered() const { return answered_ || probe_.has_ended(); }
  uint64_t settled_until() const { return timeline_.settled_until(); }

  // For a guest sample that would have had a stack, had a tracer taken it.
  void count_untraced_sample() { ++untraced_; }
  // Tells what the stacks cost the guest, and what they lack.
  void note_stacks() const;

 private:
  using Clock = std::chrono::steady_clock;

  probe::Probe::Receiver receiver(ByteBuffer& samples);
  void take_report(probe::WatchReport report);

  int pid_;
  std::string label_;
  clockid_t clock_;
  bool takes_stacks_;
  RecordSink& sink_;
  Diagnostics& diagnostics_;
  GuestTimeline timeline_;
  probe::Probe probe_;
  Clock::time_point last_heard_;
  uint64_t resumed_ = 0;
  bool answered_ = false;
  uint64_t untraced_ = 0;
};

}  // namespace kvmprof::record
