#pragma once

#include <vector>

#include <absl/container/flat_hash_set.h>

#include "kvmprof/events/open/event_set.h"
#include "kvmprof/perfdata/format/event_index.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"

#include "guests/guest_synthesizer.h"
#include "guests/watched_vms.h"
#include "host/host_synthesizer.h"
#include "record_sink.h"

namespace kvmprof::record {

struct CollectedCounts {
  uint64_t host_samples = 0;
  uint64_t guest_samples = 0;
  uint64_t throttles = 0;
  uint64_t missed = 0;  // samples that the kernel counts as lost although there was room for them
  events::LostCounts lost;
  std::optional<perfdata::TimeSpan> sample_times;
};

// Moves records from the rings and the probes to the sink, showing each to the describers on its
// way.
class Collector {
 public:
  Collector(events::EventSet& events, RecordSink& sink, HostSynthesizer& host,
            GuestSynthesizer& guests, WatchedVms& vms, bool follows_vcpus);

  // Of the last event's wakeups, keeps only those of vCPUs.
  void leave_out_other_wakeups(const perfdata::Metadata& metadata);

  // One pass over all rings. False when they were empty.
  bool collect();
  // The kernel tells of a loss with the next record that fits, and after the last there is none.
  void add_untold_losses();

  // Whether a recorded thread started this process, which then has its parent's events.
  bool saw_start_of(int pid) const { return children_.contains(pid); }
  const CollectedCounts& tally() const { return tally_; }

 private:
  // A record in a ring or in `buffer_`, with the ids that the file uses.
  struct Taken {
    perfdata::Record record;
    Bytes whole;
  };

  bool collect_sideband();
  bool collect_samples(int cpu, events::Ring& ring);
  void tell_of_full_ring(int cpu, uint64_t since);
  bool records_have_ids() const;
  Taken take_from_ring(Bytes whole);
  Taken take_from_buffer(size_t start);
  uint16_t translate_id(size_t position);
  void pass_on(const Taken& taken, uint64_t& lost);
  void observe(const perfdata::TaskRecord& task);
  void pass_on_traced_samples();
  perfdata::Sample decode(const perfdata::Record& record) const;
  bool wakes_another(size_t event, const perfdata::Sample& sample) const;
  void pass_on_sample(const Taken& taken, const perfdata::Sample& sample);

  events::EventSet& events_;
  RecordSink& sink_;
  HostSynthesizer& host_;
  GuestSynthesizer& guests_;
  WatchedVms& vms_;
  bool follows_vcpus_;
  std::vector<perfdata::Event> file_events_;
  perfdata::EventIndex index_;
  std::optional<perfdata::TracepointField> woken_;
  ByteBuffer buffer_;
  ByteBuffer traced_samples_;
  ByteBuffer user_halves_;  // of deferred stacks
  std::vector<Taken> in_time_order_;
  absl::flat_hash_set<int> children_;
  CollectedCounts tally_;
};

}  // namespace kvmprof::record
