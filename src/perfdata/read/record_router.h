#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>

#include "kvmprof/perfdata/format/event_index.h"
#include "kvmprof/perfdata/read/record_source.h"

#include "extensions/envelope.h"
#include "header/metadata_builder.h"
#include "read/record_stream.h"
#include "read/time_queue.h"

namespace kvmprof::perfdata {

// Sends each record of the input where it belongs: to the queue, into the metadata, or nowhere.
// Every record is counted.
class RecordRouter {
 public:
  RecordRouter(MetadataBuilder& builder, ChunkPool& pool, TimeQueue& queue)
      : builder_(builder), pool_(pool), queue_(queue) {}

  void accept(Record record, const ChunkRef& chunk);
  // Does the same for the samples that the stream has at hand, several times faster.
  void accept_samples(RecordStream& stream);

  // The first call closes the list of events. Nothing if that is empty.
  const EventIndex* index();

  // Records that describe processes, files and guests are kept by those who read them. Stream and
  // strings are both compressed, so only a limit on the outcome bounds that memory.
  void allow_descriptions(uint64_t bytes) { allowed_bytes_ = bytes; }
  bool described_too_much() const { return described_bytes_ > allowed_bytes_; }

  ReadStatistics statistics() const;  // without the bytes
  void for_each_skipped(const std::function<void(const InputCount&, uint64_t)>& visit) const;

 private:
  void accept_extension(Record record, const ChunkRef& chunk);
  void accept_whole_extension(Record record, const Envelope& envelope, const ChunkRef& chunk);

  MetadataBuilder& builder_;
  ChunkPool& pool_;
  TimeQueue& queue_;
  std::optional<EventIndex> index_;
  bool defers_stacks_ = false;
  EnvelopeJoiner joiner_;

  std::array<uint64_t, 128> counts_{};  // by type; unknown types count as type 0
  std::map<size_t, uint64_t> lost_samples_;
  uint64_t unknown_extensions_ = 0;
  uint64_t damaged_ = 0;
  uint64_t described_bytes_ = 0;
  uint64_t allowed_bytes_ = 0;
};

}  // namespace kvmprof::perfdata
