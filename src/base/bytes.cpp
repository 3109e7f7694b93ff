#include "kvmprof/base/bytes.h"

namespace kvmprof::inline base {

void ByteWriter::bytes(Bytes bytes) { buffer_.insert(buffer_.end(), bytes.begin(), bytes.end()); }

void ByteWriter::zeros(size_t count) { buffer_.resize(buffer_.size() + count); }

void ByteWriter::c_string(std::string_view text, size_t alignment) {
  bytes(as_bytes(text));
  zeros(align_up(text.size() + 1, alignment) - text.size());
}

}  // namespace kvmprof::inline base
