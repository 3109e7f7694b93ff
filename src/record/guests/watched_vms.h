#pragma once

#include <chrono>
#include <map>

#include "kvmprof/probe/client/probe.h"
#include "kvmprof/record/record_settings.h"

#include "collect/sample_source.h"
#include "guests/guest_synthesizer.h"
#include "guests/guest_timeline.h"

namespace kvmprof::record {

// The recorder's side of one VM that it looks into: owns the probe, and writes what that finds.
class WatchedVm {
 public:
  // receive() and stop() append the tracers' samples to `samples`.
  WatchedVm(const probe::ProbeSettings& settings, const std::optional<kvm::KvmMemslots>& memslots,
            ByteBuffer& samples, RecordSink& sink, GuestSynthesizer& synthesizer,
            Diagnostics& diagnostics);

  const std::string& label() const { return settings_.label; }
  probe::Probe& probe() { return probe_; }
  const probe::Probe& probe() const { return probe_; }

  void receive();
  void stop();

  // Whether the first search for a kernel is over.
  bool has_answered() const { return answered_ || probe_.has_ended(); }
  uint64_t settled_until() const { return timeline_.settled_until(); }

  // For a guest sample that would have had a stack, had a tracer taken it.
  void count_untraced_sample() { ++untraced_; }
  // Tells what the stacks cost the guest, and what they lack.
  void note_stacks() const;

 private:
  using Clock = std::chrono::steady_clock;

  void take_report(probe::WatchReport report);

  probe::ProbeSettings settings_;
  probe::Probe::Receiver receiver_;
  RecordSink& sink_;
  Diagnostics& diagnostics_;
  GuestTimeline timeline_;
  probe::Probe probe_;
  Clock::time_point last_heard_;
  uint64_t resumed_ = 0;
  bool answered_ = false;
  uint64_t untraced_ = 0;
};

// The VMs that --vm looks into, and their probes as a source of records.
class WatchedVms : public SampleSource {
 public:
  WatchedVms(const RecordSettings& settings, const events::EventPlan& plan, RecordSink& sink,
             GuestSynthesizer& synthesizer, Diagnostics& diagnostics);

  void add(const kvm::Vm& vm, bool just_started);
  // For a VMM that has exited. Collect the rings first.
  void remove(int pid);

  bool empty() const { return vms_.empty(); }
  // The labels of those whose first search for a kernel is not over.
  std::vector<std::string> unanswered() const;
  // Waits a moment for the probes that are ready to attach, so that the first samples have stacks.
  void start_sampling();
  // Tells the probes of memory that was plugged in or out.
  void follow_memslots();
  // Stop the recorder's events first.
  void stop();

  void list_descriptors(const std::function<void(int)>& visit) const override;
  // Also writes what the watchers found. Among the samples are the guests' tasks and maps.
  void drain(events::DrainedRecords& batch) override;
  bool admits(size_t event, const perfdata::Sample& sample, bool is_own) override;
  uint64_t settled_until() const override;
  events::LostCounts lost() const override;

  void note_stacks() const {
    for (const auto& [pid, vm] : vms_) vm.note_stacks();
  }

 private:
  const RecordSettings& settings_;
  clockid_t clock_;
  RecordSink& sink_;
  GuestSynthesizer& synthesizer_;
  Diagnostics& diagnostics_;
  std::optional<size_t> probed_event_;
  std::optional<probe::ProbeSampling> stacks_;
  std::optional<kvm::MemslotReader> memslots_;  // from the first VM on
  std::chrono::steady_clock::time_point next_memslots_;
  ByteBuffer received_;
  std::map<int, WatchedVm> vms_;
  bool sampling_ = false;
  uint64_t stop_time_ = UINT64_MAX;
  uint64_t lost_by_ended_ = 0;
};

}  // namespace kvmprof::record
