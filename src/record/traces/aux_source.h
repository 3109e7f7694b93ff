#pragma once

#include "kvmprof/events/open/signals.h"
#include "kvmprof/perfdata/write/writer.h"

#include "collect/sample_source.h"

namespace kvmprof::record {

// Writes a hardware trace straight from its buffers, since it is too large to copy once more. The
// records of the trace's group go the usual way.
class AuxSource : public SampleSource {
 public:
  // Describes the trace at once. With snapshots it blocks SIGUSR2, so start the command first.
  AuxSource(events::EventSet& events, perfdata::Writer& writer, Diagnostics& diagnostics);

  // Does nothing unless the trace is kept in snapshots.
  void take_snapshot();
  // Stop the events first. One more drain() is still due.
  void stop();
  void note_gaps() const;

  void list_descriptors(const std::function<void(int)>& visit) const override;
  void drain(events::DrainedRecords& batch) override;
  events::LostCounts lost() const override { return {}; }

 private:
  void describe_clock(const perfdata::TscConversion& clock);
  void describe_samplers();
  // Returns whether a record says that the buffer was full.
  bool count_gaps(Bytes records);
  void write(const events::AuxBuffer& buffer, const events::AuxRuns& trace);
  bool is_tracing() const { return !has_stopped_ && events_.is_sampling(plan_.event); }

  events::EventSet& events_;
  const events::AuxPlan& plan_;
  std::span<events::AuxBuffer> buffers_;
  perfdata::Writer& writer_;
  Diagnostics& diagnostics_;
  std::optional<events::Signals> snapshot_requests_;
  uint64_t truncations_ = 0;
  uint64_t interruptions_ = 0;
  bool has_snapshot_ = false;
  bool has_stopped_ = false;
};

}  // namespace kvmprof::record
