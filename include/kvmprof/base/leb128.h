#pragma once

#include <cstdint>

#include "kvmprof/base/bytes.h"

namespace kvmprof::inline base {

inline uint64_t read_uleb128(ByteReader& reader) {
  uint64_t value = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const uint64_t byte = reader.u8();
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  reader.fail();
  return 0;
}

inline int64_t read_sleb128(ByteReader& reader) {
  const size_t start = reader.position();
  const uint64_t value = read_uleb128(reader);
  const size_t bits = 7 * (reader.position() - start);
  if (bits == 0 || bits >= 64) return static_cast<int64_t>(value);
  return static_cast<int64_t>(value << (64 - bits)) >> (64 - bits);
}

}  // namespace kvmprof::inline base
