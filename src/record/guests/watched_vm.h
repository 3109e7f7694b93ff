#pragma once

#include <chrono>

#include "kvmprof/probe/client/probe.h"
#include "kvmprof/probe/protocol/table_pool.h"
#include "kvmprof/record/recorder_status.h"

#include "guests/crowd_notes.h"
#include "guests/guest_synthesizer.h"
#include "guests/guest_timeline.h"

namespace kvmprof::record {

// The recorder's side of one VM that it looks into: owns the probe, and writes what that finds.
class WatchedVm {
 public:
  using Clock = std::chrono::steady_clock;

  // Where the findings of all probes go.
  struct Outlets {
    RecordSink& sink;
    GuestSynthesizer& synthesizer;
    Diagnostics& diagnostics;
    CrowdNotes notes{diagnostics};
    ByteBuffer samples;  // the tracers'
    std::optional<probe::TablePool> tables;
  };

  WatchedVm(const probe::ProbeSettings& settings, const std::optional<kvm::KvmMemslots>& memslots,
            Outlets& outlets);

  const std::string& label() const { return settings_.label; }
  probe::Probe& probe() { return probe_; }
  const probe::Probe& probe() const { return probe_; }

  void receive();
  // Ends the guest's names if its watcher has not been heard for too long before `now`.
  void check_silence(Clock::time_point now);
  // For each sample of the VMM, whoever took it. Rouses a probe that rests.
  void note_sample(uint64_t time);
  void stop();

  // Whether the first search for a kernel is over.
  bool has_answered() const { return answered_at_ != UINT64_MAX || probe_.has_ended(); }
  bool had_answered_at(uint64_t time) const { return answered_at_ <= time || probe_.has_ended(); }
  Clock::time_point started() const { return started_; }
  bool rests() const { return rests_; }
  uint64_t settled_until() const {
    if (rests_ || timeline_.has_lapsed()) return probe::WatchReport::kForever;
    return std::min(timeline_.settled_until(), owes_from_.value_or(UINT64_MAX));
  }

  // For a guest sample that would have had a stack, had a tracer taken it.
  void count_untraced_sample() { ++untraced_; }
  // Tells what the stacks cost the guest, and what they lack.
  void note_stacks() const;
  ProbeStatus status() const;

 private:
  void take_report(probe::WatchReport report);
  void rouse_if_sampled();
  void lapse();

  probe::ProbeSettings settings_;
  probe::Probe::Receiver receiver_;
  RecordSink& sink_;
  SharedSymbolTables& symbol_tables_;
  Diagnostics& diagnostics_;
  GuestTimeline timeline_;
  probe::Probe probe_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point last_heard_;
  uint64_t last_poll_ = 0;
  std::optional<uint64_t> owes_from_;
  uint64_t newest_sample_ = 0;
  uint64_t resumed_ = 0;
  uint64_t answered_at_ = UINT64_MAX;
  bool rests_ = false;
  uint64_t untraced_ = 0;
};

}  // namespace kvmprof::record
