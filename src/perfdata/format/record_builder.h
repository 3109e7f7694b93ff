#pragma once

#include <concepts>

#include "kvmprof/perfdata/format/perf_record.h"

namespace kvmprof::perfdata {

// The longest body that still fits when padded, since a record's size has 16 bits.
constexpr size_t kMaxRecordBody = align_down(UINT16_MAX, 8) - kRecordHeaderSize;

// Appends one record: the header at once, and its size when the body is complete.
class RecordBuilder : public ByteWriter {
 public:
  RecordBuilder(ByteBuffer& out, RecordType type, uint16_t misc = 0)
      : ByteWriter(out), start_(out.size()) {
    fields(static_cast<uint32_t>(type), misc, uint16_t{0});
  }

  // Appends each integer in the size of its type.
  void fields(std::integral auto... values) { (bytes(bytes_of(values)), ...); }
  // Pads the record so far to a multiple of 8 bytes.
  void align() { zeros(align_up(length(), 8) - length()); }
  void finish();
  void finish_unaligned();

 private:
  size_t length() const { return size() - start_; }

  size_t start_;
};

}  // namespace kvmprof::perfdata
