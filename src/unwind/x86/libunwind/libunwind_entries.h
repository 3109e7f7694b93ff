// Finds a function's CIE and FDE for libunwind, whose own search needs .eh_frame_hdr, follows any
// pointer in the file, and reads .debug_frame without bounds. Nothing here comes from libdw, so
// that the two unwinders cannot share a mistake.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/base/bytes.h"
#include "kvmprof/unwind/cfi/program_sections.h"

namespace kvmprof::unwind {

struct CommonEntry {
  Bytes factors;                 // of code and of data, as they are encoded
  uint8_t address_encoding = 0;  // DW_EH_PE_*
  bool has_augmentation_size = false;
  bool is_signal_frame = false;
  Bytes instructions;
  std::optional<uint64_t> cost;  // nothing: libunwind must not see it
};

struct FunctionEntry {
  Range<ElfAddress> code;
  CommonEntry common;
  Bytes instructions;
  std::optional<uint64_t> cost;  // with that of `common`
};

enum class CfiFormat : uint8_t { EhFrame, DebugFrame };

// The entries of one section of a 64-bit file.
class EntryIndex {
 public:
  EntryIndex(SectionCopy section, CfiFormat format);

  const FunctionEntry* find(ElfAddress address) const;

 private:
  SectionCopy section_;
  std::vector<FunctionEntry> functions_;  // by start
};

// Lays out a search table of one row, then the CIE and the FDE of `function` in their plainest
// form, as for code that starts at `start`.
constexpr size_t kSearchTableSize = 8;
void write_for_libunwind(const FunctionEntry& function, uint64_t start, ByteBuffer& image);

}  // namespace kvmprof::unwind
