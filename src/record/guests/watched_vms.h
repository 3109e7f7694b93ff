#pragma once

#include <chrono>
#include <map>

#include "kvmprof/record/record_settings.h"

#include "collect/sample_source.h"
#include "guests/join_queue.h"
#include "guests/watched_vm.h"

namespace kvmprof::record {

// The VMs that --vm looks into, and their probes as a source of records.
class WatchedVms : public SampleSource {
 public:
  // Up to so many get their probes at once, and sampling waits for them. More take turns.
  static constexpr size_t kFew = 4;

  WatchedVms(const RecordSettings& settings, const events::EventPlan& plan, RecordSink& sink,
             GuestSynthesizer& synthesizer, Diagnostics& diagnostics);

  void add(const kvm::Vm& vm, bool just_started);
  // Starts the probes whose turn it is.
  void start_probes();
  // For a VMM that has exited. Collect the rings first.
  void remove(int pid);

  bool empty() const { return vms_.empty(); }
  size_t descriptors_to_come() const {
    return kDescriptorsForAllProbes + (kDescriptorsPerProbe * queue_.size());
  }
  // The labels of those whose first search for a kernel has begun and is not over.
  std::vector<std::string> unanswered() const;
  // Waits a moment for the probes that are ready to attach, so that the first samples have stacks,
  // or for those that let go.
  void set_sampling(const std::function<bool(size_t event)>& is_on);
  // Tells the probes of memory that was plugged in or out.
  void follow_memslots();
  // Stop the recorder's events first.
  void stop();

  void list_descriptors(const std::function<void(int)>& visit) const override {
    visit(readable_probes_.get());
  }
  // Also writes what the watchers found. Among the samples are the guests' tasks and maps.
  void drain(events::DrainedRecords& batch) override;
  bool admits(size_t event, const perfdata::Sample& sample, bool is_own) override;
  uint64_t settled_until() const override;
  events::LostCounts lost() const override;

  void note_stacks() const;
  void describe_probes(RecorderStatus& status) const;

 private:
  using Clock = WatchedVm::Clock;

  // Its socket and its shared memory.
  static constexpr size_t kDescriptorsPerProbe = 2;
  // The table pool, and what memslots are read through.
  static constexpr size_t kDescriptorsForAllProbes = 4;

  bool are_few() const { return vms_.size() + queue_.size() <= kFew; }
  void start_probe(probe::ProbeSettings settings);

  const RecordSettings& settings_;
  clockid_t clock_;
  WatchedVm::Outlets outlets_;
  std::optional<size_t> probed_event_;
  std::optional<size_t> entry_event_;  // shows a guest at work, though its samples are the host's
  std::optional<size_t> wait_event_;
  std::optional<probe::ProbeSampling> stacks_;
  std::optional<probe::ProbeSampling> waits_;
  std::optional<kvm::MemslotReader> memslots_;  // from the first probe on
  Clock::time_point next_memslots_;
  UniqueFd readable_probes_;  // an epoll set, so that a round costs nothing for a silent probe
  JoinQueue queue_;
  std::map<int, WatchedVm> vms_;
  // Guest samples from before a VM's first search was over, by pid. Later VMs are booting then.
  std::map<int, uint64_t> early_samples_;
  probe::Probe::Sampled sampled_;
  uint64_t stop_time_ = UINT64_MAX;
  uint64_t lost_by_ended_ = 0;
  uint64_t cpu_time_of_ended_ = 0;
};

}  // namespace kvmprof::record
