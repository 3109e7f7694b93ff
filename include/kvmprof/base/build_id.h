#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>

#include "kvmprof/base/bytes.h"

namespace kvmprof::inline base {

// A GNU build id, or none. perf.data has room for 20 bytes, so longer ones are cut to that.
class BuildId {
 public:
  static constexpr size_t kMaxSize = 20;

  BuildId() = default;
  // All zeros means that there is none.
  explicit BuildId(Bytes bytes);

  // Finds the build id among ELF notes, such as those of /sys/kernel/notes.
  static BuildId from_notes(ByteReader notes);

  bool empty() const { return size_ == 0; }
  Bytes bytes() const { return Bytes(padded_).first(size_); }
  Bytes padded_bytes() const { return padded_; }
  std::string hex() const;

  // Old recordings do not say how long an id is, so padding does not tell two apart.
  bool operator==(const BuildId& other) const { return padded_ == other.padded_; }
  auto operator<=>(const BuildId& other) const { return padded_ <=> other.padded_; }

 private:
  std::array<std::byte, kMaxSize> padded_{};
  uint8_t size_ = 0;
};

}  // namespace kvmprof::inline base
