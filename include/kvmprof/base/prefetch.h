#pragma once

#include <cstddef>
#include <span>

namespace kvmprof::inline base {

// Asks for the cache line of an address, which need not be valid. GCC takes a function that only
// prefetches for one without effects, and drops the calls to it. The empty asm prevents that.
inline void prefetch_line(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

inline void prefetch_bytes(std::span<const std::byte> bytes) {
  constexpr size_t kCacheLine = 64;
  for (size_t at = 0; at < bytes.size(); at += kCacheLine) prefetch_line(&bytes[at]);
}

}  // namespace kvmprof::inline base
