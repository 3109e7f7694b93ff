// Memory that holds one copy of each large table that probes have decoded, so that guests with the
// same kernel share them. A guest chooses its own build id, so tables are matched by their bytes
// alone. Only the recorder can write here, and it only appends.
#pragma once

#include <memory>
#include <optional>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/shared_bytes.h"

namespace kvmprof::probe {

class TablePool {
 public:
  // Smaller ones are not worth a message.
  static constexpr size_t kSmallestTable = size_t{128} << 10;

  // The recorder's end. Nothing where the kernel cannot keep others from writing.
  static std::optional<TablePool> create();
  // A probe's end.
  static std::optional<TablePool> open(int fd);

  int fd() const { return fd_.get(); }
  std::optional<SharedBytes> find(Bytes table) const;
  // Does nothing when the pool has that table already, or is full.
  void add(Bytes table);

 private:
  TablePool(UniqueFd fd, MemoryMap map)
      : fd_(std::move(fd)), map_(std::make_shared<MemoryMap>(std::move(map))) {}

  uint64_t& size_at(size_t position) const;

  UniqueFd fd_;
  std::shared_ptr<MemoryMap> map_;
  size_t end_ = 0;  // of what the recorder has added
};

}  // namespace kvmprof::probe
