#include "line_sections.h"

#include <dwarf.h>

#include <initializer_list>
#include <map>

namespace kvmprof::inject {
namespace {

using LineRows = std::span<const symbols::JitDumpRecord::Lines::Row>;

constexpr uint16_t kDwarfVersion = 4;

class DwarfWriter : public ByteWriter {
 public:
  DwarfWriter(ByteBuffer& out, uint8_t address_size)
      : ByteWriter(out), address_size_(address_size) {}

  uint8_t address_size() const { return address_size_; }
  void codes(std::initializer_list<int> values) {
    for (const int value : values) u8(static_cast<uint8_t>(value));
  }
  void address(uint64_t value) {
    address_size_ == 8 ? u64(value) : u32(static_cast<uint32_t>(value));
  }
  void uleb(uint64_t value) {
    for (; value >= 0x80; value >>= 7) u8(static_cast<uint8_t>(value | 0x80));
    u8(static_cast<uint8_t>(value));
  }
  void sleb(int64_t value) {
    for (; value < -0x40 || value >= 0x40; value >>= 7) u8(static_cast<uint8_t>(value | 0x80));
    u8(static_cast<uint8_t>(value & 0x7f));
  }
  // What `fill` writes, after its length.
  void measured(const auto& fill) {
    u32(0);
    const size_t start = size();
    fill();
    patch(start - sizeof(uint32_t), static_cast<uint32_t>(size() - start));
  }

 private:
  uint8_t address_size_;
};

// An empty name would end the list of files.
std::string_view file_of(const symbols::JitDumpRecord::Lines::Row& row) {
  return row.file.empty() ? "??" : row.file;
}

void write_line_program(LineRows rows, AddressRange code, DwarfWriter& out) {
  std::map<std::string_view, uint64_t> numbers;
  out.u16(kDwarfVersion);
  out.measured([&] {
    // Sizes and ranges for special opcodes, of which none is used; then the operands of the others.
    out.codes({1, 1, 1, 0, 1, DW_LNS_set_isa + 1});
    out.codes({0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1});
    out.u8(0);  // no folders
    for (const auto& row : rows) {
      if (!numbers.emplace(file_of(row), numbers.size() + 1).second) continue;
      out.c_string(file_of(row));
      out.codes({0, 0, 0});  // its folder, time and size
    }
    out.u8(0);
  });
  out.codes({0, 1 + out.address_size(), DW_LNE_set_address});
  out.address(code.start);
  uint64_t address = 0;
  int64_t line = 1;
  for (const auto& row : rows) {
    out.u8(DW_LNS_set_file);
    out.uleb(numbers[file_of(row)]);
    out.u8(DW_LNS_advance_pc);
    out.uleb(row.address - std::exchange(address, row.address));
    out.u8(DW_LNS_advance_line);
    out.sleb(int64_t{row.line} - std::exchange(line, row.line));
    out.u8(DW_LNS_copy);
  }
  out.u8(DW_LNS_advance_pc);
  out.uleb(code.size() - address);
  out.codes({0, 1, DW_LNE_end_sequence});
}

}  // namespace

std::vector<LineSection> make_line_sections(LineRows rows, AddressRange code,
                                            uint8_t address_size) {
  if (rows.empty()) return {};
  std::vector<LineSection> sections = {
      {".debug_abbrev"}, {".debug_info"}, {".debug_aranges"}, {".debug_line"}};
  DwarfWriter(sections[0].bytes, address_size)
      .codes({1, DW_TAG_compile_unit, DW_CHILDREN_no, DW_AT_name, DW_FORM_string, DW_AT_stmt_list,
              DW_FORM_sec_offset, DW_AT_low_pc, DW_FORM_addr, DW_AT_high_pc, DW_FORM_data8, 0, 0,
              0});

  DwarfWriter unit(sections[1].bytes, address_size);
  unit.measured([&] {
    unit.u16(kDwarfVersion);
    unit.u32(0);
    unit.codes({address_size, 1});
    unit.c_string(file_of(rows.front()));
    unit.u32(0);
    unit.address(code.start);
    unit.u64(code.size());
  });

  DwarfWriter ranges(sections[2].bytes, address_size);
  ranges.measured([&] {
    ranges.u16(2);  // this table's own version
    ranges.u32(0);
    ranges.codes({address_size, 0, 0, 0, 0, 0});  // no segments, and padding
    for (const uint64_t word : {code.start, code.size(), uint64_t{0}, uint64_t{0}})
      ranges.address(word);
  });

  DwarfWriter program(sections[3].bytes, address_size);
  program.measured([&] { write_line_program(rows, code, program); });
  return sections;
}

}  // namespace kvmprof::inject
