#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "kvmprof/base/address.h"
#include "kvmprof/base/bytes.h"

namespace kvmprof::unwind {

// A section's bytes, decompressed. An absent one has none.
struct SectionCopy {
  ElfAddress address;
  ByteBuffer bytes;
};

// All that unwinding learns of a program. Finding and reading its files is the caller's job, and
// any thread may call these functions.
struct ProgramSections {
  uint16_t machine = 0;  // EM_*
  size_t word_size = 0;
  ElfAddress entry_point;
  // Only parts of its tables are here, so code without a description need not keep a frame pointer.
  bool has_holes = false;
  std::function<std::optional<ElfAddress>(FileOffset)> address_of;
  std::function<SectionCopy(std::string_view name)> section;
  // The .debug_frame of its debug file. Asked for last, since that may start a search.
  std::function<SectionCopy()> separate_debug_frame;
  // Reads machine code, and gives how many bytes. That may be fewer than there are, so ask again
  // until it gives none. A guest's program has only some pages, and may have more at a later call.
  std::function<size_t(ElfAddress, MutableBytes)> read_code;
};

}  // namespace kvmprof::unwind
