#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "collect/record_observer.h"
#include "collect/record_sink.h"
#include "jit/followed_runtime.h"

namespace kvmprof::record {

// Puts the names that the host's runtimes give their generated code into the recording, for the
// processes that have samples. They have no date, and so reach a reader ahead of those samples.
class JitKeeper : public RecordObserver {
 public:
  JitKeeper(RecordSink& sink, const perfdata::Attr& attr, Diagnostics& diagnostics)
      : sink_(sink), attr_(attr), diagnostics_(diagnostics) {}

  void on_map(const perfdata::MmapRecord& map, uint64_t time) override;
  void on_process(const ProcessChange& change) override;
  bool on_sample(size_t event, const perfdata::Sample& sample) override;
  void on_collected() override;
  void on_moment(Moment moment) override;
  // After the last samples.
  void finish();

 private:
  struct Process {
    FollowedRuntime runtime;
    bool has_code = false;    // it has mapped some itself
    bool is_sampled = false;  // or a child of it is
    bool is_due = false;
    bool is_ending = false;
  };

  const std::optional<ClockBridge>& clock();
  Process describe(int32_t pid, int32_t parent, uint64_t time);
  void mark_sampled(int32_t pid);
  void notice_lost_exits();
  void read(Process& process, bool is_final);

  RecordSink& sink_;
  perfdata::Attr attr_;
  Diagnostics& diagnostics_;
  std::optional<ClockBridge> clock_;
  uint64_t clock_expiry_ = 0;
  uint64_t next_look_for_exits_ = 0;
  absl::flat_hash_set<int32_t> gone_;                // at the last look
  absl::flat_hash_map<int32_t, uint64_t> starts_;    // the last fork or exec of each living process
  absl::flat_hash_map<int32_t, Process> processes_;  // those that can run generated code
};

}  // namespace kvmprof::record
