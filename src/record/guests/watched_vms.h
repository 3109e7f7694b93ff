#pragma once

#include <map>
#include <vector>

#include "kvmprof/events/settings.h"

#include "guests/watched_vm.h"

namespace kvmprof::record {

// The VMs that --vm looks into. Without that option there are none, and nothing here has an effect.
class WatchedVms {
 public:
  WatchedVms(const events::RecordSettings& settings, const perfdata::Event& first_event,
             RecordSink& sink, GuestSynthesizer& describer, Diagnostics& diagnostics);

  void add(const kvm::Vm& vm, bool just_started);
  // For a VMM that has exited. Collect the rings first.
  void remove(int pid);

  bool empty() const { return vms_.empty(); }
  // The labels of those whose first search for a kernel is not over.
  std::vector<std::string> unanswered() const;
  void start_sampling();
  // Stop the recorder's events first.
  void stop();

  // Those that become readable when receive() has work.
  void list_descriptors(const std::function<void(int)>& visit) const;
  // Writes what the watchers found, and replaces `samples` with those that the tracers took.
  void receive(ByteBuffer& samples);
  // Whether a tracer's sample lies within what was asked for.
  bool admit_traced(const perfdata::Sample& sample) const;
  // Whether a sample of the recorder's first event counts time that no tracer has counted.
  bool admit_untraced(const perfdata::Sample& sample);

  // Whether a round may end now. If so, it is taken to have ended.
  bool try_end_round();

  uint64_t lost_samples() const;
  void note_stacks() const;

 private:
  const events::RecordSettings& settings_;
  clockid_t clock_;
  RecordSink& sink_;
  GuestSynthesizer& describer_;
  Diagnostics& diagnostics_;
  std::optional<probe::ProbeSampling> stacks_;
  std::map<int, WatchedVm> vms_;
  ByteBuffer received_;
  bool sampling_ = false;
  uint64_t stop_time_ = UINT64_MAX;
  uint64_t last_round_end_ = 0;
  uint64_t lost_by_ended_ = 0;
};

}  // namespace kvmprof::record
