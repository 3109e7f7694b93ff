#include "chunk.h"

namespace kvmprof {
namespace {

constexpr size_t kMaxSpareChunks = 64;
constexpr size_t kSmallSample = 32;

}  // namespace

ChunkRef ChunkPool::take(size_t size) {
  std::unique_ptr<Chunk> chunk;
  {
    const std::scoped_lock lock(shelf_->mutex);
    shelf_->bytes_in_use += size;
    if (size == Chunk::kSize && !shelf_->spare.empty()) {
      chunk = std::move(shelf_->spare.back());
      shelf_->spare.pop_back();
    }
  }
  if (!chunk) chunk = std::make_unique<Chunk>(size);
  chunk->records.clear();
  // Room that stays unused is never touched, and so costs nothing.
  chunk->records.reserve(size == Chunk::kSize ? size / kSmallSample : 1);

  return {chunk.release(), [shelf = shelf_](Chunk* released) {
            std::unique_ptr<Chunk> owned(released);
            const std::scoped_lock lock(shelf->mutex);
            shelf->bytes_in_use -= owned->bytes.size();
            if (owned->bytes.size() == Chunk::kSize && shelf->spare.size() < kMaxSpareChunks) {
              shelf->spare.push_back(std::move(owned));
            }
          }};
}

}  // namespace kvmprof
