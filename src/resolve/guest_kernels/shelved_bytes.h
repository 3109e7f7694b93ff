#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "kvmprof/base/os/file.h"

namespace kvmprof::resolve {

// Room for bytes that may never be needed: a few megabytes of memory, and then a temporary file.
// What the file does not take stays in memory too.
class Shelf {
 private:
  friend class ShelvedBytes;

  std::optional<uint64_t> append(Bytes bytes);

  std::atomic<uint64_t> in_memory_ = 0;
  UniqueFd file_;
  uint64_t end_ = 0;
};

// One thread puts bytes on a shelf. Any may read or drop them.
class ShelvedBytes {
 public:
  ShelvedBytes(std::shared_ptr<Shelf> shelf, Bytes bytes);
  ShelvedBytes(const ShelvedBytes&) = delete;
  ShelvedBytes& operator=(const ShelvedBytes&) = delete;
  ~ShelvedBytes();

  ByteBuffer read() const;

 private:
  std::shared_ptr<Shelf> shelf_;
  size_t size_;
  std::optional<uint64_t> offset_;  // in the shelf's file
  ByteBuffer held_;                 // otherwise
};

}  // namespace kvmprof::resolve
