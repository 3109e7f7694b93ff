#pragma once

#include "collect/sample_source.h"

namespace kvmprof::record {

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
