// An ELF file for one function of a jitdump.
#pragma once

#include <cstdint>
#include <span>

#include "kvmprof/base/build_id.h"
#include "kvmprof/symbols/jit/jit_dump.h"

namespace kvmprof::inject {

struct JitImage {
  // Both the address and the file offset of the code, after the ELF header and three segments'.
  static constexpr uint64_t kCodeOffset = 0x100;

  uint16_t machine = 0;  // EM_*
  symbols::JitDumpRecord::Load load;
  uint64_t time = 0;
  // In rising order, with addresses that count from the start of the code and lie within it.
  std::vector<symbols::JitDumpRecord::Lines::Row> lines;
  symbols::JitDumpRecord::Unwinding unwinding;

  // The tables' relative addresses count on this distance from the start of the code.
  uint64_t unwinding_distance() const { return align_up(load.code.size(), 8); }
  uint64_t size_with_unwinding() const;
  // The same for each run of inject on one dump.
  BuildId build_id() const;
  // False, with errno set, on failure.
  bool write(int fd) const;
};

}  // namespace kvmprof::inject
