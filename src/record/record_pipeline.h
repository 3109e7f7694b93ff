#pragma once

#include "kvmprof/kvm/discover/vm_monitor.h"
#include "kvmprof/record/recorder.h"

#include "collect/collector.h"
#include "collect/lost_exits.h"
#include "destinations/switch_on_events.h"
#include "guests/vcpu_timeline_observer.h"
#include "guests/watched_vms.h"
#include "host/cgroup_synthesizer.h"
#include "host/host_synthesizer.h"
#include "jit/jit_keeper.h"
#include "steal/steal_observer.h"
#include "steal/vm_counter_poller.h"
#include "traces/aux_source.h"
#include "waits/host_waits.h"

namespace kvmprof::record {

// One recording in the making: wires sources and observers to a destination. The caller decides
// when each step happens. All steps run on the caller's thread; only the rings' drainer and the
// cache's copier have threads of their own.
class RecordPipeline : private RecordingContents {
 public:
  RecordPipeline(const RecordSettings& settings, std::vector<ksyms::GuestKernel> guest_kernels,
                 events::Targets& targets, events::EventSet& events, OutputFile& output,
                 Diagnostics& diagnostics);

  RingSource& rings() { return rings_; }
  const perfdata::Metadata& metadata() const { return metadata_; }
  WatchedVms& vms() { return vms_; }
  const Collector& collector() const { return collector_; }

  // Start tracking first, so that nothing falls between /proc and the kernel's records.
  void synthesize_what_runs();
  // Switches the groups of these events, and the probes that sample in their place.
  void set_sampling(std::span<const size_t> chosen, bool on);
  bool targets_have_ended() const;
  // Takes what the sources hold, and ends a round if they allow it.
  void collect();
  // Takes on the VMs that have started, and lets go of those that have ended.
  void follow_vms();
  // Makes all that was collected readable.
  void flush();
  // Ends the file after what has been sampled by now, once that is in.
  void ask_for_switch();
  void switch_if_due() { destination_->switch_if_due(*this); }
  // The same where only the last samples are kept. Also writes the end of a trace that is kept so.
  void ask_for_snapshot();
  // Whether some samples end a file, and so should not lie in the rings for long.
  bool awaits_samples() const { return switcher_.has_value(); }
  // Says so, when it is.
  bool is_at_size_limit() const;
  // Stop the events before either.
  RecordSummary finish();
  void abandon();
  void fail_if_cache_was_full() const { cache_.fail_if_full(); }

 private:
  perfdata::Metadata completed_metadata() const override;
  void save_unreachable_files() override;
  void save_in_background() override;
  bool save_large_files_in_background() override;
  void save_all_files() override;
  void forget_unused(RotationPreamble& preamble) override;

  void synthesize_processes();
  std::vector<HostWaits::ThreadId> recorded_threads() const;
  void attach_late(int pid);
  void let_go_of_files();
  void publish_status();
  void note_losses() const;
  bool fills_cache() const { return settings_.fill_cache && !settings_.buildid_dir.empty(); }

  const RecordSettings& settings_;
  events::Targets& targets_;
  events::EventSet& events_;
  Diagnostics& diagnostics_;
  BuildIdCacheWriter cache_;
  perfdata::Metadata metadata_;
  Overwriting overwriting_;
  std::unique_ptr<Destination> destination_;
  RecordSink sink_;
  RingSource rings_;
  std::optional<AuxSource> trace_;
  JitKeeper jit_;
  HostSynthesizer host_;
  GuestSynthesizer guests_;
  std::optional<CgroupSynthesizer> cgroups_;
  std::optional<SwitchOnEvents> switcher_;
  std::optional<HostWaits> waits_;
  std::optional<VcpuTimelineObserver> timeline_;
  std::optional<StealObserver> steal_;
  std::optional<VmCounterPoller> counters_;
  LostExits lost_exits_;
  WatchedVms vms_;
  kvm::VmMonitor monitor_;
  Collector collector_;
  std::chrono::steady_clock::time_point next_look_at_files_;
  std::chrono::steady_clock::time_point next_status_;
  bool has_stopped_ = false;
};

}  // namespace kvmprof::record
