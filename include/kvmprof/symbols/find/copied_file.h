#pragma once

#include <atomic>
#include <map>

#include "kvmprof/base/address.h"
#include "kvmprof/base/bytes.h"
#include "kvmprof/symbols/elf/image_reading.h"

namespace kvmprof::symbols {

// What a recording holds of one file of one guest. It grows while the recording is read, but never
// while another thread looks at it.
class CopiedFile {
 public:
  void set_excerpt(Bytes image) { excerpt_.assign(image.begin(), image.end()); }
  void add_code(FileOffset offset, Bytes code) {
    code_.try_emplace(offset, code.begin(), code.end());
  }

  const ByteBuffer& excerpt() const {
    was_asked_for_ = true;
    return excerpt_;
  }
  bool has_excerpt() const { return !excerpt_.empty(); }
  // Whoever has asked keeps the answer.
  bool was_asked_for() const { return was_asked_for_; }
  // Gives how many bytes from `offset` on are there, at most those of one piece.
  size_t read_code(FileOffset offset, MutableBytes into) const {
    const auto after = code_.upper_bound(offset);
    if (after == code_.begin()) return 0;
    const auto& [start, piece] = *std::prev(after);
    return read_image_at(piece, into, offset - start);
  }

 private:
  ByteBuffer excerpt_;
  mutable std::atomic<bool> was_asked_for_ = false;
  std::map<FileOffset, ByteBuffer> code_;
};

}  // namespace kvmprof::symbols
