#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/symbols/find/binary.h"

#include "dwarf/dwarf_file.h"
#include "dwarf/inline_index.h"
#include "dwarf/range_index.h"

namespace kvmprof::symbols {

// The lines and inlined calls in one file's DWARF. A unit is read when an address first falls in
// it. Any thread may ask, and a lock makes them take turns.
class DebugInfo {
 public:
  // As for DwarfFile.
  DebugInfo(const ElfFile& file, const ElfFile* shared, const FileSearch* search, uint64_t shift);

  // Whether libdw understands at least the first unit.
  bool is_readable();

  void index_inlined_calls(ElfAddress address);
  std::vector<InlinedCall> inlined_calls(ElfAddress address, CallSites call_sites);
  SourceLine source_line(ElfAddress address);

 private:
  struct Place {
    Dwarf_Die unit;
    uint64_t address;
  };

  std::optional<Place> locate(ElfAddress address);
  InlineIndex& index_of(Dwarf_Die& unit);
  RangeIndex index_unlisted_units();

  std::mutex mutex_;
  DwarfFile file_;
  // Units go by the offset of their entry. Listed are those in .debug_aranges: Clang and rustc may
  // write none, and a program may be linked from the work of several compilers.
  std::vector<Dwarf_Off> listed_offsets_;
  RangeIndex listed_units_;
  std::optional<RangeIndex> unlisted_units_;
  absl::flat_hash_map<Dwarf_Off, InlineIndex> inline_indexes_;
};

}  // namespace kvmprof::symbols
