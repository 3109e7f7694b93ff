// The least DWARF that gives one function its source lines.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "kvmprof/symbols/jit/jit_dump.h"

namespace kvmprof::inject {

struct LineSection {
  std::string_view name;
  ByteBuffer bytes;
};

// The rows' addresses rise, and count from the start of `code`. No rows give no sections.
std::vector<LineSection> make_line_sections(
    std::span<const symbols::JitDumpRecord::Lines::Row> rows, AddressRange code,
    uint8_t address_size);

}  // namespace kvmprof::inject
