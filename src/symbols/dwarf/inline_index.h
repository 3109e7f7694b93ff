#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kvmprof/symbols/find/binary.h"

#include "dwarf/dwarf_file.h"
#include "dwarf/range_index.h"

namespace kvmprof::symbols {

// Where the functions of one unit lie, and what was inlined into them. One walk of the unit makes
// it, where dwarf_getscopes() would walk the unit for each address.
class InlineIndex {
 public:
  InlineIndex(DwarfFile& file, Dwarf_Die unit);

  // The inlined calls, innermost first. Empty unless each has a name.
  std::vector<InlinedCall> calls_at(uint64_t address, CallSites call_sites) const;

  // The linker moves a function that it drops to address zero, from where a long one reaches over
  // the first code of the file.
  bool under_dropped_code(uint64_t address) const { return dropped_.find(address).has_value(); }

 private:
  static constexpr size_t kNoCaller = SIZE_MAX;

  // A function with code, or one inlined copy of a function. It comes after its caller.
  struct Scope {
    Dwarf_Off entry;
    size_t caller;
  };

  class Walk;

  DwarfFile& file_;
  Dwarf_Die unit_;  // with split DWARF the skeleton, which has the table of files
  std::unique_ptr<SplitUnit> split_;
  Dwarf* dwarf_;
  std::vector<Scope> scopes_;
  RangeIndex innermost_;
  RangeIndex dropped_;
};

}  // namespace kvmprof::symbols
