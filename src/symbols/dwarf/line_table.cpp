#include "dwarf/line_table.h"

#include "dwarf/dwarf_attributes.h"

namespace kvmprof::symbols {

LineTable::LineTable(Dwarf_Die& unit) {
  if (!is_skeleton(unit)) {
    dwarf_getsrclines(&unit, &rows_, &row_count_);
    dwarf_getsrcfiles(&unit, &files_, nullptr);
    return;
  }
  // Asked by unit, libdw has no lines for a skeleton that it takes for a split unit.
  const std::optional<uint64_t> offset = written_number(unit, DW_AT_stmt_list);
  Dwarf_Off next = 0;
  Dwarf_CU* owner = unit.cu;
  if (offset) {
    dwarf_next_lines(dwarf_cu_getdwarf(unit.cu), *offset, &next, &owner, &files_, nullptr, &rows_,
                     &row_count_);
  }
}

// The rows are sorted by address, and one holds until the next.
Dwarf_Line* LineTable::row_at(uint64_t address) const {
  size_t after = 0;
  for (size_t high = row_count_; after < high;) {
    const size_t middle = after + ((high - after) / 2);
    Dwarf_Addr start = 0;
    dwarf_lineaddr(dwarf_onesrcline(rows_, middle), &start);
    if (start <= address) {
      after = middle + 1;
    } else {
      high = middle;
    }
  }
  Dwarf_Line* const row = after > 0 ? dwarf_onesrcline(rows_, after - 1) : nullptr;
  bool is_past_code = true;
  dwarf_lineendsequence(row, &is_past_code);
  return is_past_code ? nullptr : row;
}

}  // namespace kvmprof::symbols
