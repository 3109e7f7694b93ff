#pragma once

#include <zstd.h>

#include <cstdint>
#include <functional>
#include <optional>

#include "kvmprof/perfdata/format/perf_record.h"
#include "kvmprof/perfdata/perfdata_counters.h"

#include "read/chunk.h"
#include "read/input.h"

namespace kvmprof::perfdata {

// Cuts bytes into records. None spans two chunks: the start of one is moved to the next chunk.
class RecordBuffer {
 public:
  // `file` is where the bytes come from, if they can be read there again.
  RecordBuffer(ChunkPool& pool, std::endian order, const Input* file)
      : pool_(pool), file_(file), unread_({}, order) {}

  ByteReader& unread() { return unread_; }
  const ChunkRef& chunk() const { return chunk_; }
  // Whether more bytes would not help, since the next record claims to be less than its header.
  bool stuck() const;

  // Where the next bytes go. Call it only when no whole record is left.
  MutableBytes room();
  void filled(size_t size);

 private:
  ChunkPool& pool_;
  const Input* file_;
  ChunkRef chunk_;
  size_t filled_ = 0;
  ByteReader unread_;
};

// The records of one input in file order, with compressed ones followed by what they hold.
class RecordStream {
 public:
  RecordStream(Input& input, std::endian order, ChunkPool& pool);

  // Sees each record that next() meets as it lies there, behind its header, and its offset in the
  // input. For what is compressed, that is the offset of the record that holds it.
  using Witness = std::function<void(const Record&, uint64_t offset)>;
  void show_records_to(Witness witness) { witness_ = std::move(witness); }

  // Gives nothing at the end, and if it would have to wait but may not.
  // The body of HeaderTracingData is the blob that follows it; that of Auxtrace lacks the trace.
  std::optional<Record> next(bool may_wait = true);
  // The short cut past next(): shows `visit` the samples that come next and are already in memory.
  void for_each_sample(const auto& visit) {
    size_t count = 0;
    for (ByteReader in = source_->unread(); !ended(); ++count) {
      const size_t start = in.position();
      const std::optional<Record> record = take_record(in);
      if (!record || record->type != RecordType::Sample) {
        source_->unread() = in.at(start);
        break;
      }
      visit(*record);
    }
    if (source_ == &expanded_) expanded_records_ += count;
  }
  // Holds the last record, unless that was HeaderTracingData or Auxtrace.
  const ChunkRef& chunk() const { return source_->chunk(); }

  bool ended() const { return fault_.has_value(); }
  // Why the stream ended early, if it did.
  const EarlyEnd* fault() const { return fault_.value_or(nullptr); }
  uint64_t aux_bytes() const { return aux_bytes_; }
  // Where in the input the trace of the last Auxtrace record begins.
  uint64_t aux_position() const { return aux_position_; }

 private:
  std::optional<Record> open(Record record);
  void show(const Record& record);
  bool refill(bool may_wait);
  bool read_more();
  void expand_more();
  bool take_payload(uint64_t size, ByteBuffer* keep);
  void end(const EarlyEnd* fault) { fault_ = fault; }

  Input& input_;
  RecordBuffer plain_;
  RecordBuffer expanded_;
  RecordBuffer* source_ = &plain_;

  CHandle<ZSTD_DCtx, ZSTD_freeDCtx> decompressor_;
  ZSTD_inBuffer compressed_{};
  bool expanding_ = false;
  uint64_t compressed_bytes_ = 0;
  uint64_t expanded_bytes_ = 0;
  uint64_t expanded_records_ = 0;

  Witness witness_;
  uint64_t shown_offset_ = 0;

  ByteBuffer tracing_data_;
  ByteBuffer aux_header_;
  uint64_t aux_position_ = 0;
  uint64_t aux_bytes_ = 0;
  std::optional<const EarlyEnd*> fault_;  // set at the end; null if that was a proper one
};

}  // namespace kvmprof::perfdata
