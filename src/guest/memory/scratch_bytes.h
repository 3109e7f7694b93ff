#pragma once

#include <memory>

#include "kvmprof/base/shared_bytes.h"

namespace kvmprof::guest {

// Room for bytes that are about to be written. Filling a ByteBuffer with zeros first would take as
// long as reading them from a guest.
class ScratchBytes {
 public:
  explicit ScratchBytes(size_t size)
      // NOLINTNEXTLINE(*-avoid-c-arrays): no container leaves its elements alone
      : owner_(std::make_unique_for_overwrite<std::byte[]>(size)), size_(size) {}

  MutableBytes bytes() const { return {owner_.get(), size_}; }
  // Once all are written.
  SharedBytes share() && {
    const Bytes all = bytes();
    return {std::move(owner_), all};
  }

 private:
  std::unique_ptr<std::byte[]> owner_;  // NOLINT(*-avoid-c-arrays)
  size_t size_;
};

}  // namespace kvmprof::guest
