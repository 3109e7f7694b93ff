#pragma once

#include <elfutils/libdw.h>

#include <cstdint>

namespace kvmprof::symbols {

// The files and lines of one unit. They belong to libdw, and are empty if it cannot read them.
class LineTable {
 public:
  explicit LineTable(Dwarf_Die& unit);

  // Each gives null for none.
  const char* file(uint64_t index) const { return dwarf_filesrc(files_, index, nullptr, nullptr); }
  Dwarf_Line* row_at(uint64_t address) const;

 private:
  Dwarf_Files* files_ = nullptr;
  Dwarf_Lines* rows_ = nullptr;
  size_t row_count_ = 0;
};

}  // namespace kvmprof::symbols
