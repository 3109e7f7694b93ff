#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kvmprof/perfdata/format/event_index.h"
#include "kvmprof/perfdata/read/record_source.h"

#include "read/chunk.h"

namespace kvmprof::perfdata {

// Puts records in time order; those of equal time stay in the order in which they came. A round
// is one sorted run for each CPU, so this merges runs instead of sorting records.
class TimeQueue {
 public:
  // From here on records count as having no time.
  void keep_file_order() { time_mask_ = 0; }

  // The record's body lies in `chunk`.
  void push(const Record& record, const ChunkRef& chunk) {
    const uint64_t time = key_of(record);
    const auto start = static_cast<uint32_t>(record.body.data() - chunk->bytes().data());
    if (chunk != growing_.chunk || start != growing_.end + kRecordHeaderSize ||
        time < growing_last_ || !is_from_kernel(record.type)) {
      start_run(record, chunk, start);
    }
    growing_.end = start + static_cast<uint32_t>(record.body.size());
    growing_last_ = time;
    newest_ = std::max(newest_, time);
  }

  // Moves records no later than `limit` to the batch. True if it stopped because that was full.
  bool pop(uint64_t limit, const EventIndex& index, RecordBatch& batch);

  bool empty() const { return runs_.empty() && !growing_.chunk; }
  uint64_t newest() const { return newest_; }
  // Records that came too late to be put in their place.
  uint64_t late_records() const { return late_records_; }
  // Whether records were gone when they were read again.
  bool has_missed() const { return has_missed_; }
  // Memory in use besides the bytes of the chunks.
  uint64_t overhead() const { return runs_.size() * sizeof(Run); }

 private:
  // Records that lie one after the other in a chunk, with rising times.
  struct Run {
    uint64_t time = 0;  // of `first`
    uint64_t serial = 0;
    ChunkRef chunk;
    Record first;        // its body is where the chunk once was
    uint32_t start = 0;  // of that body, in the chunk
    uint32_t end = 0;

    bool operator>(const Run& other) const {
      return time != other.time ? time > other.time : serial > other.serial;
    }
  };

  uint64_t key_of(const Record& record) const { return record.time & time_mask_; }
  void start_run(const Record& first, const ChunkRef& chunk, uint32_t start);
  void hand_over(const Run& run, RecordBatch& batch);
  bool advance(Run& run, const EventIndex& index);
  void close_run();
  void sink_first_run();

  uint64_t time_mask_ = UINT64_MAX;
  std::vector<Run> runs_;  // a heap with the earliest on top
  Run growing_;
  uint64_t growing_last_ = 0;
  uint64_t serial_ = 0;
  uint64_t newest_ = 0;
  uint64_t last_popped_ = 0;
  uint64_t late_records_ = 0;
  bool has_missed_ = false;
};

}  // namespace kvmprof::perfdata
