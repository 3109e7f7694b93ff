#include "read/chunk.h"

#include <utility>

namespace kvmprof::perfdata {
namespace {

// So much stays in the CPU's cache, and is not worth reading twice.
constexpr uint64_t kBytesKept = uint64_t{512} << 10;

}  // namespace

ChunkRef ChunkPool::take(size_t size) { return std::make_shared<Chunk>(shelf_, size); }

void ChunkPool::stop_reusing() {
  const std::scoped_lock lock(shelf_->mutex);
  shelf_->most_spare = 0;
  shelf_->spare.clear();
}

ChunkPool::Storage ChunkPool::Shelf::take(size_t size) {
  const std::scoped_lock lock(mutex);
  bytes_in_use += size;
  if (size != kChunkSize || spare.empty()) {
    return std::make_unique_for_overwrite<std::byte[]>(size);  // NOLINT(*-c-arrays)
  }
  Storage storage = std::move(spare.back());
  spare.pop_back();
  return storage;
}

void ChunkPool::Shelf::put_back(Storage storage, size_t size) {
  const std::scoped_lock lock(mutex);
  bytes_in_use -= size;
  if (size == kChunkSize && spare.size() < most_spare) spare.push_back(std::move(storage));
}

Chunk::Chunk(std::shared_ptr<ChunkPool::Shelf> shelf, size_t size)
    : shelf_(std::move(shelf)), size_(size), storage_(shelf_->take(size)) {}

Chunk::~Chunk() {
  if (storage_) shelf_->put_back(std::move(storage_), size_);
}

void Chunk::put_aside(const Input& file, uint64_t offset) {
  if (pinned_ || shelf_->bytes_in_use <= kBytesKept) return;
  file_ = &file;
  offset_ = offset;
  shelf_->put_back(std::move(storage_), size_);
}

void Chunk::bring_back() {
  storage_ = shelf_->take(size_);
  if (std::exchange(file_, nullptr)->read_at(offset_, bytes()) < size_) {
    shelf_->put_back(std::move(storage_), size_);
  }
}

}  // namespace kvmprof::perfdata
