#pragma once

#include "kvmprof/base/os/output_file.h"
#include "kvmprof/kvm/discover/vm_monitor.h"
#include "kvmprof/record/recorder.h"

#include "collector.h"

namespace kvmprof::record {

// One recording in the making, from its header to its last feature. The caller decides when.
class RecordPipeline {
 public:
  RecordPipeline(const events::RecordSettings& settings,
                 std::vector<ksyms::GuestKernel> guest_kernels, const events::Targets& targets,
                 events::EventSet& events, OutputFile& output, Diagnostics& diagnostics);

  // Start tracking first, so that nothing falls between /proc and the kernel's records.
  void describe_what_runs();
  // Says that every event is on. Call it once they are, and last before they go off.
  void write_heartbeat();
  // Takes what the rings and probes hold, and ends a round if the probes allow it.
  void collect();
  // Takes on the VMs that have started, and lets go of those that have ended.
  void follow_vms();
  WatchedVms& vms() { return vms_; }
  // Makes all that was collected readable.
  void flush();
  // Begins the next copy to the cache if one has ended, which SIGCHLD announces.
  void go_on_saving();
  // Ends the file after what has been sampled by now, once that is in.
  void ask_for_switch();
  void switch_if_due();
  // Stop the events first.
  RecordSummary finish();
  // In place of finish() after a failure, so that what was written keeps its names.
  void abandon() {
    fill_cache([] {});
  }
  void fail_if_cache_was_full() const { cache_.fail_if_full(); }

 private:
  void describe_processes(const std::vector<int>& pids);
  void describe_vms();
  void attach_late(int pid);
  void save_for_a_live_reader();
  void save_in_case_of_a_kill();
  void fill_cache(const std::function<void()>& between_files);
  perfdata::Metadata completed_metadata() const;
  void note_losses() const;
  bool fills_cache() const { return settings_.fill_cache && !settings_.buildid_dir.empty(); }

  const events::RecordSettings& settings_;
  const events::Targets& targets_;
  events::EventSet& events_;
  Diagnostics& diagnostics_;
  bool is_stream_;
  BuildIdCacheWriter cache_;
  perfdata::Metadata metadata_;
  RotatingWriter files_;
  RecordSink sink_;
  HostSynthesizer host_;
  GuestSynthesizer guests_;
  WatchedVms vms_;
  kvm::VmMonitor scout_;
  Collector collector_;
  bool round_has_records_ = false;
  bool has_heartbeat_ = false;
};

}  // namespace kvmprof::record
