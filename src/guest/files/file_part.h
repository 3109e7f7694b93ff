#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "kvmprof/base/ranges.h"
#include "kvmprof/guest/x86/mmu/paging.h"

namespace kvmprof::guest {

// A stretch of a file, of which any page may be missing. Positions count from the stretch's start.
struct FilePart {
  ByteBuffer bytes;                // zeros in the holes
  std::vector<AddressRange> runs;  // what is there, rising and apart

  uint64_t missing_size() const {
    uint64_t missing = bytes.size();
    for (const AddressRange run : runs) missing -= run.size();
    return missing;
  }
  bool is_whole() const { return runs.size() == 1 && runs.front().size() == bytes.size(); }

  // Empty unless all of these bytes are there.
  Bytes at(uint64_t position, uint64_t size) const {
    const auto run = std::ranges::upper_bound(runs, position, {}, &AddressRange::end);
    const bool has = run != runs.end() && run->start <= position && size <= run->end - position;
    return has ? Bytes(bytes).subspan(position, size) : Bytes();
  }
};

// Gives the bytes at these offsets of one file; no bytes for a stretch that it will not read.
using FilePartReader = std::function<FilePart(AddressRange)>;

}  // namespace kvmprof::guest
