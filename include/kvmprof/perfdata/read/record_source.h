#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/perfdata/format/perf_record.h"
#include "kvmprof/perfdata/header/metadata.h"
#include "kvmprof/perfdata/read/aux_traces.h"

namespace kvmprof::perfdata {

struct RecordBatch {
  std::vector<Record> records;
  // Keeps the records' bytes alive. A chunk is reused once no batch holds it.
  std::vector<std::shared_ptr<const void>> chunks;
  size_t bytes = 0;  // of the records' bodies
};

struct ReadStatistics {
  // All records that were met, delivered or not. Those of unknown types count as type 0.
  std::map<RecordType, uint64_t> records;
  std::map<size_t, uint64_t> lost_samples;  // by event, as LOST_SAMPLES records tell
  uint64_t bytes_read = 0;
  uint64_t bytes_total = 0;  // zero for a pipe
};

// The records of one recording, in time order.
class RecordSource {
 public:
  virtual ~RecordSource() = default;

  // There is at least one event, and the events never change once reading has begun. Only the
  // build ids can grow, in a pipe from `perf inject -b`.
  virtual const Metadata& metadata() const = 0;
  virtual std::optional<size_t> event_with_id(uint64_t id) const = 0;
  virtual ReadStatistics statistics() const = 0;

  // Replaces the batch with the next samples, side-band records, ID_INDEX and extensions: a few
  // thousand at most, or a megabyte or two. On a pipe, read() waits for no more once it has some.
  // At the end it returns false and counts what was skipped, cut or damaged.
  virtual bool read(RecordBatch& batch) = 0;
  // Shows `visit` the records that read() will deliver next, until it returns false or a bounded
  // amount of the input is held in memory.
  virtual void look_ahead(const std::function<bool(const Record&)>& visit) = 0;

  // A file can be read from its start by a second source, which leaves this one as it is.
  virtual bool can_be_read_again() const { return false; }
  virtual std::unique_ptr<RecordSource> read_again(Diagnostics& /*diagnostics*/) const {
    return nullptr;
  }

  // Takes a pass over the input, and so finds none unless that can be read again.
  virtual AuxTraces find_traces() const { return {}; }
  // Before the first read(): the caller will decode those traces, into samples of these events.
  virtual void adopt_traces(const std::vector<Event>& /*events*/) {}

  // Gets a later read() its batch. Another thread may call this while the owner is in any of these
  // functions but stop_waiting() and statistics(). Not for the pipe format, whose metadata grows.
  virtual void read_ahead() {}
  // From now on read() and look_ahead() make do with what a pipe holds already.
  virtual void stop_waiting() {}
};

}  // namespace kvmprof::perfdata
