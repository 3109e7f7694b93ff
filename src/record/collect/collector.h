#pragma once

#include "collect/record_observer.h"
#include "collect/record_sink.h"
#include "collect/sample_source.h"

namespace kvmprof::record {

struct CollectedCounts {
  uint64_t host_samples = 0;
  uint64_t guest_samples = 0;
  uint64_t throttles = 0;
  uint64_t missed = 0;  // samples that the kernel counts as lost although there was room for them
  uint64_t lost_samples = 0;
  uint64_t lost_sideband = 0;
  std::optional<perfdata::TimeSpan> sample_times;
};

// Moves records from the sources to the sink, past the observers, and decides when a round ends.
class Collector {
 public:
  Collector(std::vector<perfdata::Event> events, RecordSink& sink)
      : events_(std::move(events)), index_(events_), sink_(sink) {}

  // The source of the process records comes first.
  void add(SampleSource& source) { inlets_.push_back({.source = &source}); }
  void add(RecordObserver& observer) { observers_.push_back(&observer); }

  void list_descriptors(const std::function<void(int)>& visit) const;
  // One pass over all sources.
  void collect();
  // Keeps the samples back for the next collect(), since what they fall in is not described yet.
  void collect_sideband();
  // Ends the round unless a source lags behind, or the round is empty and that is not wanted.
  void try_end_round(bool even_if_empty);
  void announce(Moment moment) const;
  // The kernel tells of a loss with the next record that fits, and after the last there is none.
  void write_untold_losses();
  // As if the kernel had just told of it.
  void write_lost_exit(perfdata::TaskRecord exit);

  const CollectedCounts& counts() const { return counts_; }

 private:
  struct Inlet {
    SampleSource* source = nullptr;
    events::DrainedRecords batch;
    std::vector<events::DrainedRecords> held;
    uint64_t lost_samples = 0;           // as LOST records have told
    std::map<size_t, uint64_t> charged;  // those samples, by event
  };

  void drain_sources();
  void pass_on_sideband(Bytes records);
  void pass_on_samples(Inlet& inlet, const events::DrainedRecords& batch);
  uint64_t pass_on_ring(Inlet& inlet, Bytes records);
  void pass_on_sample(const Inlet& inlet, const perfdata::Record& record, Bytes encoded);
  uint64_t pass_on(const perfdata::Record& record);
  void show_to_observers(const perfdata::Sideband& sideband) const;
  void write_lost_samples(Inlet& inlet, uint64_t count, uint64_t time);

  std::vector<perfdata::Event> events_;
  perfdata::EventIndex index_;
  RecordSink& sink_;
  std::vector<Inlet> inlets_;
  std::vector<RecordObserver*> observers_;
  std::vector<perfdata::Record> in_time_order_;
  std::vector<perfdata::Record> user_halves_;  // of deferred stacks
  CollectedCounts counts_;
  bool round_has_records_ = false;
  uint64_t last_round_end_ = 0;
};

}  // namespace kvmprof::record
