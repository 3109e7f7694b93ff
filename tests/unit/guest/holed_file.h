#pragma once

#include "files/file_part.h"

namespace kvmprof::guest {

// Reads `file`, which must outlast the result, but for the blocks whose numbers are missing.
inline FilePartReader with_holes(Bytes file, uint64_t block_size,
                                 const std::function<bool(uint64_t)>& is_missing) {
  return [=](AddressRange offsets) {
    if (offsets.empty() || offsets.end > file.size()) return FilePart();
    FilePart part{.bytes = ByteBuffer(offsets.size())};
    for (uint64_t at = offsets.start, end = 0; at < offsets.end; at = end) {
      end = std::min(align_up(at + 1, block_size), offsets.end);
      if (is_missing(at / block_size)) continue;
      std::ranges::copy(file.subspan(at, end - at), &part.bytes[at - offsets.start]);
      extend_ranges(part.runs, {at - offsets.start, end - offsets.start});
    }
    return part;
  };
}

}  // namespace kvmprof::guest
