#include "read/record_stream.h"

#include <zstd_errors.h>

#include <algorithm>
#include <new>

namespace kvmprof::perfdata {
namespace {

// Copies of the stack of a program that spins shrink a few hundredfold, and a record with a time
// never takes less than a byte. The first megabyte is granted whatever it expands to.
constexpr uint64_t kMaxBytesPerByte = 1024;
constexpr uint64_t kMaxRecordsPerByte = 2;
constexpr uint64_t kGrantedBytes = uint64_t{1} << 20;

}  // namespace

bool RecordBuffer::stuck() const {
  ByteReader header = unread_;
  header.skip(kRecordHeaderSize - sizeof(uint16_t));
  return header.u16() < kRecordHeaderSize && header.ok();
}

MutableBytes RecordBuffer::room() {
  if (!chunk_ || filled_ == chunk_->bytes().size()) {
    ChunkRef fresh = pool_.take();
    const Bytes partial = unread_.rest();
    std::ranges::copy(partial, fresh->bytes().begin());
    if (chunk_ && file_ != nullptr) chunk_->put_aside(*file_, file_->position() - filled_);
    chunk_ = std::move(fresh);
    filled_ = partial.size();
    unread_ = ByteReader(chunk_->bytes().first(filled_), unread_.order());
  }
  return chunk_->bytes().subspan(filled_);
}

void RecordBuffer::filled(size_t size) {
  filled_ += size;
  unread_ = ByteReader(chunk_->bytes().first(filled_), unread_.order()).at(unread_.position());
}

RecordStream::RecordStream(Input& input, std::endian order, ChunkPool& pool)
    : input_(input),
      plain_(pool, order, input.is_file() ? &input : nullptr),
      expanded_(pool, order, nullptr) {}

std::optional<Record> RecordStream::next(bool may_wait) {
  while (!ended()) {
    if (const std::optional<Record> record = take_record(source_->unread())) {
      if (source_ == &expanded_) ++expanded_records_;
      if (witness_) show(*record);
      return is_from_kernel(record->type) ? record : open(*record);
    }
    if (!refill(may_wait)) break;
  }
  return std::nullopt;
}

void RecordStream::show(const Record& record) {
  if (source_ == &plain_) {
    shown_offset_ =
        input_.position() - plain_.unread().remaining() - record.body.size() - kRecordHeaderSize;
  }
  witness_(record, shown_offset_);
}

// Deals with the records that stand for more than their own bytes.
std::optional<Record> RecordStream::open(Record record) {
  ByteReader body(record.body, plain_.unread().order());
  switch (record.type) {
    case RecordType::Compressed:
    case RecordType::Compressed2: {
      const Bytes data =
          record.type == RecordType::Compressed ? body.rest() : body.bytes(body.u64());
      if (!body.ok() || source_ == &expanded_) break;
      compressed_ = {data.data(), data.size(), 0};
      compressed_bytes_ += data.size();
      expanding_ = true;
      source_ = &expanded_;
      return record;
    }
    case RecordType::HeaderTracingData:
      tracing_data_.clear();
      if (source_ == &expanded_) break;
      if (!take_payload(body.u32(), &tracing_data_)) return std::nullopt;
      return Record{.type = record.type, .body = tracing_data_};
    case RecordType::Auxtrace: {
      const uint64_t size = body.u64();
      if (source_ == &expanded_) break;
      aux_header_.assign(record.body.begin(), record.body.end());
      aux_position_ = input_.position() - plain_.unread().remaining();
      if (!take_payload(size, nullptr)) return std::nullopt;
      aux_bytes_ += size;
      return Record{.type = record.type, .body = aux_header_};
    }
    default:
      return record;
  }
  end(&kDamagedCompression);
  return std::nullopt;
}

bool RecordStream::refill(bool may_wait) {
  if (source_->stuck()) {
    end(&kImpossibleSize);
  } else if (expanding_) {
    expand_more();
  } else if (source_ == &expanded_) {
    source_ = &plain_;
  } else if (!may_wait && !input_.ready()) {
    return false;
  } else if (!read_more()) {
    end(plain_.unread().at_end() && expanded_.unread().at_end() ? nullptr : &kCutShort);
  }
  return true;
}

bool RecordStream::read_more() {
  const size_t count = input_.read_some(plain_.room());
  plain_.filled(count);
  return count > 0;
}

// All compressed records of an input form one zstd stream, cut with no regard for what it holds.
void RecordStream::expand_more() {
  if (!decompressor_) decompressor_.reset(ZSTD_createDCtx());
  if (!decompressor_) throw std::bad_alloc();
  const MutableBytes room = expanded_.room();
  ZSTD_outBuffer out{room.data(), room.size(), 0};
  const size_t result = ZSTD_decompressStream(decompressor_.get(), &out, &compressed_);
  if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) throw std::bad_alloc();
  if (ZSTD_isError(result) != 0) return end(&kDamagedCompression);
  expanded_.filled(out.pos);
  expanded_bytes_ += out.pos;
  expanding_ = compressed_.pos < compressed_.size || out.pos == out.size;

  const uint64_t budget = compressed_bytes_ + kGrantedBytes;
  if (expanded_bytes_ > budget * kMaxBytesPerByte ||
      expanded_records_ > budget * kMaxRecordsPerByte) {
    end(&kExpandsTooMuch);
  }
}

bool RecordStream::take_payload(uint64_t size, ByteBuffer* keep) {
  while (size > 0) {
    if (plain_.unread().at_end() && !read_more()) {
      end(&kCutShort);
      return false;
    }
    const Bytes part = plain_.unread().bytes(std::min<uint64_t>(size, plain_.unread().remaining()));
    if (keep != nullptr) ByteWriter(*keep).bytes(part);
    size -= part.size();
  }
  return true;
}

}  // namespace kvmprof::perfdata
