#include "dwarf/dwarf_file.h"

#include <dwarf.h>
#include <gelf.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include "kvmprof/base/text.h"

namespace kvmprof::symbols {
namespace {

constexpr uint64_t kRangesOfAnyFile = uint64_t{1} << 20;

bool is_needed(std::string_view section) {
  static constexpr auto kNeeded =
      std::to_array<std::string_view>({"abbrev", "addr", "aranges", "info", "line", "line_str",
                                       "ranges", "rnglists", "str", "str_offsets"});
  // With this section libdw would open the file that it names, whatever its build id.
  if (section == ".gnu_debugaltlink") return false;
  if (!consume_prefix(section, ".debug_") && !consume_prefix(section, ".zdebug_")) return true;
  return std::ranges::find(kNeeded, section) != kNeeded.end();
}

// libdw reads and unpacks every section that it knows, unless the section claims to be empty.
// Only libelf's copy of the section headers is changed, not the file.
void hide_unneeded_sections(const ElfFile& file) {
  for (const ElfSection& section : file.sections()) {
    if (is_needed(section.name)) continue;
    Elf_Scn* const handle = elf_getscn(file.handle(), section.index);
    GElf_Shdr header;
    if (gelf_getshdr(handle, &header) == nullptr) continue;
    header.sh_type = SHT_NOBITS;
    gelf_update_shdr(handle, &header);
  }
}

std::string string_attribute(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  const char* const text = dwarf_formstring(dwarf_attr(&die, name, &attribute));
  return text != nullptr ? text : "";
}

std::string path_from(std::string_view folder, const std::string& path) {
  return path.starts_with('/') ? path : fmt::format("{}/{}", folder, path);
}

}  // namespace

DwarfFile::DwarfHandle::DwarfHandle(const ElfFile& original) : file(original.reopen()) {
  if (!file) return;
  hide_unneeded_sections(*file);
  dwarf.reset(dwarf_begin_elf(file->handle(), DWARF_C_READ, nullptr));
}

DwarfFile::DwarfFile(const ElfFile& file, const ElfFile* shared, SplitDwarf split)
    : split_(split), ranges_left_(kRangesOfAnyFile + (file.fd() >= 0 ? file_size(file.fd()) : 0)) {
  if (file.type() == ET_REL) {
    open_relocatable(file);
    return;
  }
  linked_ = DwarfHandle(file);
  if (shared != nullptr) shared_ = DwarfHandle(*shared);
  dwarf_ = linked_.dwarf.get();
  if (dwarf_ != nullptr && shared_.dwarf) dwarf_setalt(dwarf_, shared_.dwarf.get());

  std::vector<RangeIndex::Entry> code;
  for (const ElfSection& section : file.sections()) {
    if ((section.flags & SHF_EXECINSTR) == 0) continue;
    code.push_back({.range = range_of(section.address.value, section.size)});
  }
  code_ = RangeIndex(std::move(code));
}

// libdwfl gives each section an address, and applies the relocations to the DWARF.
void DwarfFile::open_relocatable(const ElfFile& file) {
  static constexpr Dwfl_Callbacks kCallbacks{.find_debuginfo = [](auto...) { return -1; },
                                             .section_address = dwfl_offline_section_address};
  const ElfSection* const text = file.section(".text");
  if (text == nullptr || file.fd() < 0 || file.section(".gnu_debugaltlink") != nullptr) return;
  // Given a path, libdwfl would map the file, and one that shrinks would raise SIGBUS.
  std::optional<std::string> image = try_read_file(path_of_fd(file.fd()));
  if (!image) return;
  relocated_image_ = std::move(*image);
  relocated_.reset(dwfl_begin(&kCallbacks));
  Dwfl_Module* const module = dwfl_report_offline_memory(
      relocated_.get(), "", "", relocated_image_.data(), relocated_image_.size());
  if (module == nullptr || dwfl_report_end(relocated_.get(), nullptr, nullptr) != 0) return;

  Dwarf_Addr bias = 0;
  Elf* const placed = dwfl_module_getelf(module, &bias);
  GElf_Shdr header;
  if (gelf_getshdr(elf_getscn(placed, text->index), &header) == nullptr) return;
  origin_ = header.sh_addr + bias;
  code_ = RangeIndex({{.range = range_of(origin_, text->size)}});
  dwarf_ = dwfl_module_getdwarf(module, &bias);
}

std::optional<uint64_t> DwarfFile::address_of(ElfAddress address) const {
  const uint64_t placed = address.value + origin_;
  if (dwarf_ == nullptr || !is_code(placed)) return std::nullopt;
  return placed;
}

std::vector<AddressRange> DwarfFile::ranges_of(Dwarf_Die& die) {
  std::vector<AddressRange> ranges;
  Dwarf_Addr base = 0;
  AddressRange range;
  for (ptrdiff_t next = 0; ranges_left_ > 0; --ranges_left_) {
    next = dwarf_ranges(&die, next, &base, &range.start, &range.end);
    if (next <= 0) break;
    if (!range.empty()) ranges.push_back(range);
  }
  return ranges;
}

Dwarf_Die DwarfFile::contents_of(Dwarf_Die unit) const {
  uint8_t type = 0;
  dwarf_cu_info(unit.cu, nullptr, &type, nullptr, nullptr, nullptr, nullptr, nullptr);
  if (type != DW_UT_skeleton || !may_open_dwo(unit)) return unit;
  Dwarf_Die split{};
  dwarf_cu_info(unit.cu, nullptr, nullptr, nullptr, &split, nullptr, nullptr, nullptr);
  return split.cu != nullptr ? split : unit;
}

// libdw tries these two paths and checks the unit's id, but it would open a FIFO or a device too.
bool DwarfFile::may_open_dwo(Dwarf_Die& skeleton) const {
  if (!linked_.file || split_ == SplitDwarf::Skip) return false;
  std::string name = string_attribute(skeleton, DW_AT_dwo_name);
  if (name.empty()) name = string_attribute(skeleton, DW_AT_GNU_dwo_name);
  const std::string own_path = read_link(path_of_fd(linked_.file->fd()));
  const std::string_view beside = directory_name(own_path);
  const std::string compiled_in = path_from(beside, string_attribute(skeleton, DW_AT_comp_dir));
  return std::ranges::all_of(
      std::array{path_from(beside, name), path_from(compiled_in, name)},
      [](const std::string& path) { return !path_exists(path) || open_regular_file(path); });
}

}  // namespace kvmprof::symbols
