#pragma once

#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/perfdata/format/event_index.h"
#include "kvmprof/perfdata/read/counter_gains.h"

namespace kvmprof::perfdata {

// Rewrites the counts of PERF_SAMPLE_READ as one total for each id that starts from zero. That is
// how perf 6.1 takes them, which knows neither of counts by thread nor of a series' earlier files.
class RunningTotals {
 public:
  explicit RunningTotals(std::vector<Event> events)
      : events_(std::move(events)), index_(events_), gains_(events_) {}

  // Takes any whole records, and learns of threads from them.
  void rewrite(ByteBuffer& records);
  void restart() { totals_.clear(); }

 private:
  void rewrite_counters(const Sample& sample, const Attr& attr, ByteBuffer& records);

  std::vector<Event> events_;
  EventIndex index_;
  CounterGains gains_;
  absl::flat_hash_map<uint64_t, uint64_t> totals_;  // by id
};

}  // namespace kvmprof::perfdata
