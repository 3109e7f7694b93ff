#pragma once

#include <map>
#include <vector>

#include "kvmprof/record/record_settings.h"

#include "collect/sample_source.h"
#include "guests/watched_vm.h"

namespace kvmprof::record {

// The VMs that --vm looks into, and their probes as a source of records.
class WatchedVms : public SampleSource {
 public:
  WatchedVms(const RecordSettings& settings, const events::EventPlan& plan,
             RecordSink& sink, GuestSynthesizer& synthesizer, Diagnostics& diagnostics);

  void add(const kvm::Vm& vm, bool just_started);
  // For a VMM that has exited. Collect the rings first.
  void remove(int pid);

  bool empty() const { return vms_.empty(); }
  // The labels of those whose first search for a kernel is not over.
  std::vector<std::string> unanswered() const;
  void start_sampling();
  // Stop the recorder's events first.
  void stop();

  void list_descriptors(const std::function<void(int)>& visit) const override;
  // Also writes what the watchers found. Among the samples are the guests' tasks and maps.
  void drain(events::DrainedRecords& batch) override;
  bool admits(size_t event, const perfdata::Sample& sample, bool is_own) override;
  uint64_t settled_until() const override;
  events::LostCounts lost() const override;

  void note_stacks() const;

 private:
  const RecordSettings& settings_;
  clockid_t clock_;
  RecordSink& sink_;
  GuestSynthesizer& synthesizer_;
  Diagnostics& diagnostics_;
  std::optional<size_t> probed_event_;
  std::optional<probe::ProbeSampling> stacks_;
  std::map<int, WatchedVm> vms_;
  ByteBuffer received_;
  bool sampling_ = false;
  uint64_t stop_time_ = UINT64_MAX;
  uint64_t lost_by_ended_ = 0;
};

}  // namespace kvmprof::record
