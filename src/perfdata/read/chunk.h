#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "kvmprof/base/bytes.h"

#include "read/input.h"

namespace kvmprof::perfdata {

class Chunk;
using ChunkRef = std::shared_ptr<Chunk>;

// Reuses the chunks' memory, since fresh memory costs more in page faults than reading into it
// does. Any thread may drop the last reference to a chunk, and chunks keep their pool alive.
class ChunkPool : public std::enable_shared_from_this<ChunkPool> {
 public:
  static constexpr size_t kChunkSize = size_t{128} << 10;

  ChunkRef take(size_t size = kChunkSize);
  uint64_t bytes_in_use() const { return bytes_in_use_; }
  // No chunk is put aside while less than this is in use.
  void keep_up_to(uint64_t bytes) { bytes_kept_ = bytes; }
  // Frees the spare memory, at the end of the input.
  void stop_reusing();

 private:
  friend Chunk;
  using Storage = std::unique_ptr<std::byte[]>;  // NOLINT(*-c-arrays): a vector would zero it

  Storage take_storage(size_t size);
  void put_back(Storage storage, size_t size);

  std::mutex mutex_;
  std::vector<Storage> spare_;
  size_t most_spare_ = 512;
  uint64_t bytes_kept_ = 512 << 10;  // this much stays in the CPU's cache
  std::atomic<uint64_t> bytes_in_use_ = 0;
};

// A piece of the input. Its records may have to wait two rounds for their turn, which is tens of
// megabytes, so a file's chunk is put aside meanwhile and then read again. Other threads may read
// the bytes of delivered records; the rest belongs to the thread that reads the recording.
class Chunk {
 public:
  Chunk(std::shared_ptr<ChunkPool> pool, size_t size);
  Chunk(const Chunk&) = delete;
  Chunk& operator=(const Chunk&) = delete;
  ~Chunk();

  // Not valid while the chunk is aside.
  MutableBytes bytes() const { return {storage_.get(), size_}; }

  // For a chunk that was filled from `file` at `offset`. Does nothing once it was pinned.
  void put_aside(const Input& file, uint64_t offset);
  // Makes the bytes stay where they are from now on. False if the file no longer has them.
  bool pin() {
    pinned_ = true;
    if (file_ != nullptr) bring_back();
    return storage_ != nullptr;
  }

 private:
  void bring_back();

  std::shared_ptr<ChunkPool> pool_;
  size_t size_;
  ChunkPool::Storage storage_;
  const Input* file_ = nullptr;  // while it is aside
  uint64_t offset_ = 0;
  bool pinned_ = false;
};

}  // namespace kvmprof::perfdata
