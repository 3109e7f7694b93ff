#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "kvmprof/perfdata/record.h"

namespace kvmprof {

// A piece of the input, and the records in it that wait for their turn. Other threads may read
// the bytes of delivered records; the rest belongs to the thread that reads the recording.
struct Chunk {
  static constexpr size_t kSize = size_t{1} << 20;

  explicit Chunk(size_t size)
      : storage(std::make_unique_for_overwrite<std::byte[]>(size)),  // NOLINT(*-c-arrays)
        bytes(storage.get(), size) {}

  std::unique_ptr<std::byte[]> storage;  // NOLINT(*-c-arrays): a vector would zero it
  MutableBytes bytes;
  std::vector<Record> records;
};

using ChunkRef = std::shared_ptr<Chunk>;

// Reuses chunks, since fresh memory costs more in page faults than reading into it does.
// Any thread may drop the last reference to a chunk, even after the pool is gone.
class ChunkPool {
 public:
  ChunkRef take(size_t size = Chunk::kSize);
  uint64_t bytes_in_use() const { return shelf_->bytes_in_use; }

 private:
  struct Shelf {
    std::mutex mutex;
    std::vector<std::unique_ptr<Chunk>> spare;
    std::atomic<uint64_t> bytes_in_use = 0;
  };

  std::shared_ptr<Shelf> shelf_ = std::make_shared<Shelf>();
};

}  // namespace kvmprof
