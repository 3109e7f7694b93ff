#include "dwarf/dwarf_file.h"

#include <dwarf.h>
#include <gelf.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "kvmprof/base/os/shortage.h"
#include "kvmprof/base/text.h"

#include "dwarf/dwarf_attributes.h"
#include "dwarf/dwarf_image.h"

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

// A file of its own for libdw, with no more in it than is needed.
std::shared_ptr<const ElfFile> prepare_for_libdw(const ElfFile& original) {
  const auto is_needed_dwarf = [](const ElfSection& section) {
    return (section.name.starts_with(".debug_") || section.name.starts_with(".zdebug_")) &&
           is_needed(section.name);
  };
  if (std::ranges::any_of(original.sections(), [&](const ElfSection& section) {
        return is_needed_dwarf(section) && original.is_packed_with_zstd(section);
      })) {
    return ElfFile::from_bytes(expanded_image_of(original, is_needed_dwarf));
  }
  std::shared_ptr<const ElfFile> file = original.reopen();
  if (!file) return nullptr;
  hide_unneeded_sections(*file);
  // libdw would do this itself, but leaves out without a word what it has no memory for.
  for (const ElfSection& section : file->sections()) {
    if (!is_needed_dwarf(section) || (section.flags & SHF_COMPRESSED) == 0) continue;
    const ShortageWatch watch;
    elf_compress(elf_getscn(file->handle(), section.index), 0, 0);
  }
  return file;
}

}  // namespace

DwarfFile::DwarfHandle::DwarfHandle(const ElfFile& original) : file(prepare_for_libdw(original)) {
  if (file) dwarf.reset(dwarf_begin_elf(file->handle(), DWARF_C_READ, nullptr));
}

DwarfFile::DwarfFile(const ElfFile& file, const ElfFile* shared, const FileSearch* search,
                     uint64_t shift)
    : split_search_(file, search), origin_(-shift), ranges_left_(kRangesOfAnyFile + file.size()) {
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
  if (text == nullptr || file.section(".gnu_debugaltlink") != nullptr) return;
  // Given a path, libdwfl would map the file, and one that shrinks would raise SIGBUS.
  relocated_image_ = expanded_image_of(file, [](const ElfSection&) { return true; });
  if (relocated_image_.empty()) return;
  relocated_.reset(dwfl_begin(&kCallbacks));
  Dwfl_Module* const module = dwfl_report_offline_memory(
      relocated_.get(), "", "", reinterpret_cast<char*>(relocated_image_.data()),
      relocated_image_.size());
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

std::vector<AddressRange> DwarfFile::ranges_of(Dwarf_Die& die, const SplitUnit* split) {
  if (split != nullptr) return split->ranges_of(die, ranges_left_);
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

const LineTable& DwarfFile::lines_of(Dwarf_Die unit) {
  return line_tables_.try_emplace(dwarf_dieoffset(&unit), unit).first->second;
}

// As libdw has it, which is decompressed.
ByteReader DwarfFile::table(std::string_view stem) const {
  const ElfSection* section = linked_.file->section(".debug_" + std::string(stem));
  if (section == nullptr) section = linked_.file->section(".zdebug_" + std::string(stem));
  const Elf_Data* const data =
      section != nullptr ? elf_getdata(elf_getscn(linked_.file->handle(), section->index), nullptr)
                         : nullptr;
  if (data == nullptr || data->d_buf == nullptr) return {};
  return ByteReader(Bytes(static_cast<const std::byte*>(data->d_buf), data->d_size),
                    linked_.file->order());
}

std::unique_ptr<SplitUnit> DwarfFile::split_unit_of(Dwarf_Die& unit) {
  if (!is_skeleton(unit) || !linked_.file) return nullptr;
  std::unique_ptr<SplitUnit> split =
      split_search_.find(unit, Skeleton(unit, table("addr"), table("ranges")));
  if (split) ranges_left_ += split->size();
  return split;
}

}  // namespace kvmprof::symbols
