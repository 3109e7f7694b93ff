#pragma once

#include <string_view>

#include "kvmprof/perfdata/read/verbatim.h"

#include "read/record_router.h"

namespace kvmprof::perfdata {

// Queues a carrier for each record that is wanted verbatim. The queue keeps equal times in order,
// so a carrier that is pushed before its record also leaves before it.
class VerbatimCopier {
 public:
  VerbatimCopier(std::function<bool(RecordType)> wants, RecordRouter& router, ChunkPool& pool,
                 TimeQueue& queue)
      : wants_(std::move(wants)), router_(router), pool_(pool), queue_(queue) {}

  // Copies from `stream` from now on, which perf calls `file` and counts from `start`.
  void watch(RecordStream& stream, std::string_view file, uint64_t start = 0);
  bool copies_samples() const { return wants_ && wants_(RecordType::Sample); }

 private:
  void copy(Record record, std::string_view file, uint64_t offset);

  std::function<bool(RecordType)> wants_;
  RecordRouter& router_;
  ChunkPool& pool_;
  TimeQueue& queue_;
  ByteBuffer carried_;
  ChunkRef chunk_;
  MutableBytes room_;  // the rest of that chunk
};

}  // namespace kvmprof::perfdata
