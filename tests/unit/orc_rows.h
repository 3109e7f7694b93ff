// Writes ORC tables as each kernel's orc_types.h lays them out.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "kvmprof/unwind/x86/orc_table.h"

namespace kvmprof {

struct TestRow {
  std::string_view type;
  std::string_view sp_base = "none";
  int16_t sp_offset = 0;
  std::string_view bp_base = "none";
  int16_t bp_offset = 0;
};

struct TestOrcTable {
  TestOrcTable(unwind::OrcFormat table_format, uint64_t table_start)
      : format(table_format), start(table_start) {}

  void add(uint64_t address, const TestRow& row) {
    ByteWriter(addresses).u32(static_cast<uint32_t>(address - start - addresses.size()));
    ByteWriter out(rows);
    out.u16(static_cast<uint16_t>(row.sp_offset));
    out.u16(static_cast<uint16_t>(row.bp_offset));
    out.u16(static_cast<uint16_t>(number(row.sp_base) | (number(row.bp_base) << 4) |
                                  (upper_bits(row.type) << 8)));
  }

  unwind::OrcFormat format;
  uint64_t start;
  ByteBuffer addresses;
  ByteBuffer rows;

 private:
  static long index(const std::vector<std::string_view>& names, std::string_view name) {
    return std::ranges::find(names, name) - names.begin();
  }
  long number(std::string_view base) const {
    if (format == unwind::OrcFormat::Linux7Dot1) {
      return index({"none", "ax", "dx", "sp", "bp", "di", "r10", "r13", "previous sp",
                    "sp indirect", "bp indirect"},
                   base);
    }
    return index({"none", "previous sp", "dx", "di", "bp", "sp", "r10", "r13", "bp indirect",
                  "sp indirect", "ax"},
                 base);
  }
  long upper_bits(std::string_view type) const {
    const bool is_signal = type == "regs" || type == "iret";
    if (format >= unwind::OrcFormat::Linux6Dot4) {
      return index({"undefined", "end", "call", "regs", "iret"}, type) | (is_signal ? 8 : 0);
    }
    const bool has_signal_bit = format == unwind::OrcFormat::Linux6Dot3;
    if (type == "end") return has_signal_bit ? 8 : 4;
    if (type == "undefined") return 0;
    return index({"call", "regs", "iret"}, type) | (is_signal && has_signal_bit ? 4 : 0);
  }
};

}  // namespace kvmprof
