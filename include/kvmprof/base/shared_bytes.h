#pragma once

#include <functional>
#include <memory>

#include "kvmprof/base/bytes.h"

namespace kvmprof::inline base {

// Bytes that never change, wherever they lie. Copies keep their owner alive.
class SharedBytes {
 public:
  SharedBytes() = default;
  explicit SharedBytes(ByteBuffer bytes) {
    const auto buffer = std::make_shared<const ByteBuffer>(std::move(bytes));
    owner_ = buffer;
    bytes_ = *buffer;
  }
  SharedBytes(std::shared_ptr<const void> owner, Bytes bytes)
      : owner_(std::move(owner)), bytes_(bytes) {}

  Bytes bytes() const { return bytes_; }

 private:
  std::shared_ptr<const void> owner_;
  Bytes bytes_;
};

// Gives the same bytes: where possible, as a copy that others use too.
using Deduplicator = std::function<SharedBytes(SharedBytes)>;

}  // namespace kvmprof::inline base
