#pragma once

#include <unistd.h>

#include <algorithm>

#include "kvmprof/events/open/event_set.h"
#include "kvmprof/events/rings/ring_drainer.h"
#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/perfdata/write/running_totals.h"

#include "collect/bystander_filter.h"

namespace kvmprof::record {

// Where records come from: the kernel's rings, or the probes.
class SampleSource {
 public:
  virtual ~SampleSource() = default;

  // Those that become readable when drain() has work.
  virtual void list_descriptors(const std::function<void(int)>& visit) const = 0;
  // Replaces `batch` with what has arrived, in the layout and with the ids of the file's events.
  virtual void drain(events::DrainedRecords& batch) = 0;
  // Whether a sample may be written. Each source is asked about its own and about the others'.
  virtual bool admits(size_t /*event*/, const perfdata::Sample& /*sample*/, bool /*is_own*/) {
    return true;
  }
  // The same for the records that describe processes.
  virtual bool admits_sideband(const perfdata::Sideband& /*sideband*/) { return true; }
  // For a source that lags: the time up to which all of its records have been drained.
  virtual uint64_t settled_until() const { return UINT64_MAX; }
  // All that the source has dropped so far, whether or not a LOST record has told of it.
  virtual events::LostCounts lost() const = 0;
  // Without an overflow, samples that count as lost were never taken.
  virtual bool has_overflowed() const { return true; }
};

// The kernel's rings, with the ids of their records translated for the file.
class RingSource : public SampleSource {
 public:
  RingSource(events::EventSet& events, std::span<const int> targets)
      : events_(events), drainer_(events.rings(), events.plan().events.front().attr.clock_id) {
    if (events.sees_bystanders()) filter_.emplace(targets);
    const std::vector<events::PlannedEvent>& planned = events.plan().events;
    if (std::ranges::any_of(planned, perfdata::counts_by_thread, &events::PlannedEvent::attr))
      totals_.emplace(std::vector<perfdata::Event>(planned.begin(), planned.end()));
  }

  void add_target(int pid) {
    if (filter_) filter_->add_target(pid);
  }
  uint64_t bystanders_samples() const { return bystanders_samples_; }
  void start_thread(const std::function<void()>& prepare) { drainer_.start_thread(prepare); }

  void list_descriptors(const std::function<void(int)>& visit) const override {
    drainer_.list_descriptors(visit);
  }
  void drain(events::DrainedRecords& batch) override {
    drainer_.take(batch);
    events_.translate_ids(batch.sideband);
    events_.translate_ids(batch.samples);
    events_.forget_closed_ids();
    if (totals_) {
      totals_->rewrite(batch.sideband);
      totals_->rewrite(batch.samples);
    }
    has_overflowed_ |= !batch.overflows.empty();
  }
  bool admits(size_t event, const perfdata::Sample& sample, bool is_own) override {
    if (events_.plan().events[event].leaves_us_out && sample.pid == own_pid_) return false;
    const bool is_wanted = !filter_ || !is_own || filter_->is_target(sample.pid) ||
                           events_.plan().events[event].whole_cpus;
    if (!is_wanted) ++bystanders_samples_;
    return is_wanted;
  }
  bool admits_sideband(const perfdata::Sideband& sideband) override {
    return !filter_ || filter_->admits(sideband);
  }
  events::LostCounts lost() const override { return events_.read_lost_counts(); }
  bool has_overflowed() const override { return has_overflowed_; }

 private:
  events::EventSet& events_;
  events::RingDrainer drainer_;
  std::optional<BystanderFilter> filter_;
  std::optional<perfdata::RunningTotals> totals_;
  int32_t own_pid_ = getpid();
  uint64_t bystanders_samples_ = 0;
  bool has_overflowed_ = false;
};

}  // namespace kvmprof::record
