#pragma once

#include "kvmprof/events/open/event_set.h"
#include "kvmprof/events/rings/ring_drainer.h"
#include "kvmprof/perfdata/format/sample.h"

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
  explicit RingSource(events::EventSet& events)
      : events_(events), drainer_(events.rings(), events.plan().events.front().attr.clock_id) {}

  void start_thread(const std::function<void()>& prepare) { drainer_.start_thread(prepare); }

  void list_descriptors(const std::function<void(int)>& visit) const override {
    drainer_.list_descriptors(visit);
  }
  void drain(events::DrainedRecords& batch) override {
    drainer_.take(batch);
    events_.translate_ids(batch.sideband);
    events_.translate_ids(batch.samples);
    events_.forget_closed_ids();
    has_overflowed_ |= !batch.overflows.empty();
  }
  events::LostCounts lost() const override { return events_.read_lost_counts(); }
  bool has_overflowed() const override { return has_overflowed_; }

 private:
  events::EventSet& events_;
  events::RingDrainer drainer_;
  bool has_overflowed_ = false;
};

}  // namespace kvmprof::record
