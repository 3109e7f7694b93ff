#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "kvmprof/symbols/find/binary.h"

#include "dwarf/dwarf_file.h"
#include "dwarf/range_index.h"

namespace kvmprof::symbols {

// Where the functions of one unit lie, and what was inlined into them. A function is walked once,
// when an address first falls in it, where dwarf_getscopes() would walk the unit for each address.
class InlineIndex {
 public:
  InlineIndex(DwarfFile& file, Dwarf_Die unit);

  // Does the walking that calls_at() needs.
  void prepare(uint64_t address) { scopes_around(address); }
  // The inlined calls, innermost first. Empty unless each has a name.
  std::vector<InlinedCall> calls_at(uint64_t address, CallSites call_sites);

  // The linker moves a function that it drops to address zero, from where a long one reaches over
  // the first code of the file.
  bool under_dropped_code(uint64_t address) {
    return whole_unit().dropped.find(address).has_value();
  }

 private:
  static constexpr size_t kNoCaller = SIZE_MAX;

  // A function with code, or one inlined copy of a function. It comes after its caller.
  struct Scope {
    Dwarf_Off entry;
    size_t caller;
  };

  // What one walk has found.
  struct Scopes {
    std::vector<Scope> list;
    RangeIndex innermost;
    RangeIndex dropped;
  };

  class Walk;

  const Scopes& scopes_around(uint64_t address);
  const Scopes& whole_unit();

  DwarfFile& file_;
  Dwarf_Die unit_;  // with split DWARF the skeleton, which has the table of files
  std::unique_ptr<SplitUnit> split_;
  Dwarf_Die root_;  // of its contents
  Dwarf* dwarf_;
  Scopes functions_;                        // those that lie in nothing but namespaces
  std::map<uint64_t, Scopes> by_function_;  // for those of them that were needed
  std::optional<Scopes> whole_unit_;
};

}  // namespace kvmprof::symbols
