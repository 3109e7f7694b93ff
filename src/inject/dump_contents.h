// A whole jitdump, with each function's lines and unwind tables joined to its code.
#pragma once

#include <optional>
#include <vector>

#include "jit_image.h"

namespace kvmprof::inject {

struct DumpContents {
  // Code arrives at an address: by a load, or by a move from another.
  struct Placement {
    uint64_t time = 0;
    size_t image = 0;
    uint64_t address = 0;
    std::optional<uint64_t> former_address;
  };

  // Points into `bytes`.
  explicit DumpContents(Bytes bytes);

  // By placement: whether no other has any of its addresses.
  std::vector<bool> find_sole_placements() const;

  symbols::JitDumpHeader header;
  bool is_damaged = false;
  std::vector<JitImage> images;
  std::vector<Placement> placements;
};

}  // namespace kvmprof::inject
