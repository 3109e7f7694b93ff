#pragma once

#include <random>

#include "probe_state.h"
#include "records/wait_records.h"

namespace kvmprof::probe::child {

// Looks at the waiting tasks of one kernel, for the watcher and on its thread.
class WaitSampler {
 public:
  // Throws Error.
  WaitSampler(ProbeState& probe, const ProbeSampling& event,
              std::shared_ptr<const guest::LinuxKernel> kernel, Diagnostics& diagnostics);
  WaitSampler(const WaitSampler&) = delete;
  WaitSampler& operator=(const WaitSampler&) = delete;
  ~WaitSampler() { records_.end_all_waits(now()); }

  // Until the next look. It varies, so that no task's rhythm can keep step with it.
  std::chrono::milliseconds pause();
  // Leaves the look out when looks have taken too much time.
  void look(const guest::GuestPlans& plans);
  void look_for_the_last_time(const guest::GuestPlans& plans);

 private:
  uint64_t now() const { return clock_time(probe_.settings().clock); }
  void look_anyway(const guest::GuestPlans& plans);

  ProbeState& probe_;
  WaitRecords records_;
  guest::WaitingTasks tasks_;
  uint64_t looked_at_;
  bool has_open_waits_ = false;  // in the recording
  uint64_t paid_until_ = 0;      // when the looks so far will have taken no more than their share
  std::minstd_rand random_{static_cast<uint32_t>(now())};
};

}  // namespace kvmprof::probe::child
