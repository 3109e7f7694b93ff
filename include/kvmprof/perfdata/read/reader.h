#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/perfdata/format/perf_record.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::perfdata {

struct RecordBatch {
  std::vector<Record> records;
  // Keeps the records' bytes alive. A chunk is reused once no batch holds it.
  std::vector<std::shared_ptr<const void>> chunks;
  size_t bytes = 0;  // of the records' bodies
};

struct ReadStatistics {
  // All that were met, delivered or not. Those of types that we do not know count as type 0.
  std::map<RecordType, uint64_t> records;
  std::map<size_t, uint64_t> lost_samples;  // by event, as LOST_SAMPLES records tell
  uint64_t bytes_read = 0;
  uint64_t bytes_total = 0;  // zero for a pipe
};

// Reads a recording in file, pipe or directory form, and delivers its records in time order.
// Deferred stacks are joined to their samples. Memory follows the number of CPUs; in a pipe or a
// compressed file, the size of a round.
class Reader {
 public:
  // "-" is standard input. Fails, saying what it seems to be, for anything that is no recording.
  Reader(const std::string& path, Diagnostics& diagnostics);
  ~Reader();

  // There is at least one event, and the events stay as they are once the constructor returns.
  // Only the build ids can grow after that, in a pipe from `perf inject -b`.
  const Metadata& metadata() const;
  std::optional<size_t> event_with_id(uint64_t id) const;

  // Replaces the batch with the next samples, side-band records and extensions: at most a few
  // thousand, or a megabyte or two. On a pipe it does not wait for more once it has some.
  // At the end it returns false and notes what was skipped, cut or damaged.
  bool read(RecordBatch& batch);

  // Gets a later read() its batch. Another thread may call it while the owner is in any of these
  // functions but stop_waiting() and statistics(). Not for the pipe format, whose metadata grows.
  void read_ahead();

  // From now on read() and look_ahead() make do with what a pipe holds already.
  void stop_waiting();

  // Shows `visit` the records that read() will deliver next, until it returns false or a bounded
  // amount of the input is held in memory.
  void look_ahead(const std::function<bool(const Record&)>& visit);

  const ReadStatistics& statistics() const;

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace kvmprof::perfdata
