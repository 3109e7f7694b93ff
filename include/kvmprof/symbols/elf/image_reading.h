#pragma once

#include <algorithm>

#include "kvmprof/base/bytes.h"

namespace kvmprof::symbols {

// As pread(), for a file or a piece of one that is in memory.
inline size_t read_image_at(Bytes image, MutableBytes into, uint64_t offset) {
  ByteReader rest = ByteReader(image).at(offset);
  const Bytes bytes = rest.bytes(std::min(rest.remaining(), into.size()));
  std::ranges::copy(bytes, into.begin());
  return bytes.size();
}

}  // namespace kvmprof::symbols
