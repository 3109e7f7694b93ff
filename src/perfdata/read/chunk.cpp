#include "read/chunk.h"

#include <utility>

namespace kvmprof::perfdata {

ChunkRef ChunkPool::take(size_t size) { return std::make_shared<Chunk>(shared_from_this(), size); }

void ChunkPool::stop_reusing() {
  const std::scoped_lock lock(mutex_);
  most_spare_ = 0;
  spare_.clear();
}

ChunkPool::Storage ChunkPool::take_storage(size_t size) {
  const std::scoped_lock lock(mutex_);
  bytes_in_use_ += size;
  if (size != kChunkSize || spare_.empty()) {
    return std::make_unique_for_overwrite<std::byte[]>(size);  // NOLINT(*-c-arrays)
  }
  Storage storage = std::move(spare_.back());
  spare_.pop_back();
  return storage;
}

void ChunkPool::put_back(Storage storage, size_t size) {
  const std::scoped_lock lock(mutex_);
  bytes_in_use_ -= size;
  if (size == kChunkSize && spare_.size() < most_spare_) spare_.push_back(std::move(storage));
}

Chunk::Chunk(std::shared_ptr<ChunkPool> pool, size_t size)
    : pool_(std::move(pool)), size_(size), storage_(pool_->take_storage(size)) {}

Chunk::~Chunk() {
  if (storage_) pool_->put_back(std::move(storage_), size_);
}

void Chunk::put_aside(const Input& file, uint64_t offset) {
  if (pinned_ || pool_->bytes_in_use() <= pool_->bytes_kept_) return;
  file_ = &file;
  offset_ = offset;
  pool_->put_back(std::move(storage_), size_);
}

void Chunk::bring_back() {
  storage_ = pool_->take_storage(size_);
  if (std::exchange(file_, nullptr)->read_at(offset_, bytes()) < size_) {
    pool_->put_back(std::move(storage_), size_);
  }
}

}  // namespace kvmprof::perfdata
