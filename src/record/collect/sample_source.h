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

}  // namespace kvmprof::record
