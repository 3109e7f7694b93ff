#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>

#include <cstdint>
#include <optional>
#include <string>

namespace kvmprof::symbols {

inline std::string string_attribute(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  const char* const text = dwarf_formstring(dwarf_attr(&die, name, &attribute));
  return text != nullptr ? text : "";
}

// In DWARF 4, libdw takes a skeleton for a split unit if it has children, as those of rustc and of
// -fsplit-dwarf-inlining do.
inline bool is_skeleton(Dwarf_Die& unit) {
  return dwarf_tag(&unit) == DW_TAG_skeleton_unit || dwarf_hasattr(&unit, DW_AT_dwo_name) != 0 ||
         dwarf_hasattr(&unit, DW_AT_GNU_dwo_name) != 0;
}

// The number as it is written, where libdw would look for what it points to.
inline std::optional<uint64_t> written_number(Dwarf_Attribute attribute) {
  uint8_t offset_size = 0;
  dwarf_cu_info(attribute.cu, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, &offset_size);
  attribute.code = DW_AT_const_value;
  if (attribute.form == DW_FORM_sec_offset) {
    attribute.form = offset_size == 8 ? DW_FORM_data8 : DW_FORM_data4;
  }
  if (attribute.form == DW_FORM_ref_sup4) attribute.form = DW_FORM_data4;
  if (attribute.form == DW_FORM_ref_sup8) attribute.form = DW_FORM_data8;
  Dwarf_Word number = 0;
  return dwarf_formudata(&attribute, &number) == 0 ? std::optional(number) : std::nullopt;
}

inline std::optional<uint64_t> written_number(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_attr(&die, name, &attribute) != nullptr ? written_number(attribute) : std::nullopt;
}

}  // namespace kvmprof::symbols
