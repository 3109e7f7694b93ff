#include "kvmprof/probe/protocol/table_pool.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

namespace kvmprof::probe {
namespace {

// Room for some forty kernels of a distribution. Only what is filled takes memory.
constexpr size_t kPoolSize = size_t{512} << 20;
// Each table follows its size, and a size of zero ends the pool.
constexpr size_t kSizeField = sizeof(uint64_t);

size_t room_for(size_t table_size) { return kSizeField + align_up(table_size, kSizeField); }

}  // namespace

std::optional<TablePool> TablePool::create() {
  UniqueFd fd(memfd_create("kvmprof-tables", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd || ftruncate(fd.get(), kPoolSize) != 0) return std::nullopt;
  MemoryMap map(fd.get(), kPoolSize, PROT_READ | PROT_WRITE, MAP_SHARED);
  // The seal spares the mapping that is there already.
  constexpr int kSeals = F_SEAL_FUTURE_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
  if (!map || fcntl(fd.get(), F_ADD_SEALS, kSeals) != 0) return std::nullopt;
  return TablePool(std::move(fd), std::move(map));
}

std::optional<TablePool> TablePool::open(int fd) {
  MemoryMap map(fd, kPoolSize, PROT_READ, MAP_SHARED);
  return map ? std::optional(TablePool({}, std::move(map))) : std::nullopt;
}

uint64_t& TablePool::size_at(size_t position) const {
  return *reinterpret_cast<uint64_t*>(&map_->bytes()[position]);
}

std::optional<SharedBytes> TablePool::find(Bytes table) const {
  for (size_t position = 0; const uint64_t size = std::atomic_ref(size_at(position)).load();
       position += room_for(size)) {
    const Bytes pooled = map_->bytes().subspan(position + kSizeField, size);
    if (as_text(pooled) == as_text(table)) return SharedBytes(map_, pooled);
  }
  return std::nullopt;
}

void TablePool::add(Bytes table) {
  const bool fits = end_ + room_for(table.size()) + kSizeField <= kPoolSize;
  if (table.size() < kSmallestTable || !fits || find(table)) return;
  std::ranges::copy(table, &map_->bytes()[end_ + kSizeField]);
  std::atomic_ref(size_at(end_)).store(table.size());
  end_ += room_for(table.size());
}

}  // namespace kvmprof::probe
