#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kvmprof/perfdata/reader.h"

#include "chunk.h"

namespace kvmprof {

// Puts records in time order; those of equal time stay in the order in which they came. A round
// is one sorted run for each CPU, so this merges runs instead of sorting records.
class TimeQueue {
 public:
  // From here on records count as having no time.
  void keep_file_order() { time_mask_ = 0; }

  void push(const Record& record, const ChunkRef& chunk) {
    const uint64_t time = key_of(record);
    if (chunk != growing_.chunk || time < growing_last_) start_run(chunk, time);
    // Field by field, since loading a whole record that was just stored in parts stalls the CPU.
    chunk->records.emplace_back() = {record.type, record.misc, record.event, record.time,
                                     record.body};
    ++growing_.end;
    growing_last_ = time;
    newest_ = std::max(newest_, time);
    ++size_;
  }

  // Moves records no later than `limit` to the batch. True if it stopped because that was full.
  bool pop(uint64_t limit, RecordBatch& batch);

  bool empty() const { return size_ == 0; }
  uint64_t newest() const { return newest_; }
  // Records that came too late to be put in their place.
  uint64_t late_records() const { return late_records_; }
  // Memory in use besides the bytes of the chunks.
  uint64_t overhead() const { return (size_ * sizeof(Record)) + (runs_.size() * sizeof(Run)); }

 private:
  struct Run {
    uint64_t time = 0;  // of the record at `next`
    uint64_t serial = 0;
    ChunkRef chunk;
    uint32_t next = 0;
    uint32_t end = 0;

    bool operator>(const Run& other) const {
      return time != other.time ? time > other.time : serial > other.serial;
    }
  };

  uint64_t key_of(const Record& record) const { return record.time & time_mask_; }
  void start_run(const ChunkRef& chunk, uint64_t time);
  void close_run();
  void sink_first_run();

  uint64_t time_mask_ = UINT64_MAX;
  std::vector<Run> runs_;  // a heap with the earliest on top
  Run growing_;
  uint64_t growing_last_ = 0;
  uint64_t serial_ = 0;
  uint64_t size_ = 0;
  uint64_t newest_ = 0;
  uint64_t last_popped_ = 0;
  uint64_t late_records_ = 0;
};

}  // namespace kvmprof
