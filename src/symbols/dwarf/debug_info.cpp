#include "dwarf/debug_info.h"

#include <dwarf.h>

#include <algorithm>
#include <utility>

#include "kvmprof/base/os/shortage.h"

namespace kvmprof::symbols {

DebugInfo::DebugInfo(const ElfFile& file, const ElfFile* shared, const FileSearch* search,
                     uint64_t shift)
    : file_(file, shared, search, shift) {
  Dwarf_Aranges* list = nullptr;
  size_t count = 0;
  if (dwarf_getaranges(file_.handle(), &list, &count) != 0) return;
  std::vector<RangeIndex::Entry> entries;
  for (size_t index = 0; index < count; ++index) {
    Dwarf_Addr start = 0;
    Dwarf_Word size = 0;
    Dwarf_Off unit = 0;
    if (dwarf_getarangeinfo(dwarf_onearange(list, index), &start, &size, &unit) != 0) break;
    if (file_.is_code(start)) entries.push_back({range_of(start, size), unit});
    listed_offsets_.push_back(unit);
  }
  std::ranges::sort(listed_offsets_);
  listed_units_ = RangeIndex(std::move(entries));
}

bool DebugInfo::is_readable() {
  const std::scoped_lock held(mutex_);
  Dwarf_CU* unit = nullptr;
  Dwarf_Die die;
  return dwarf_get_units(file_.handle(), nullptr, &unit, nullptr, nullptr, &die, nullptr) == 0 &&
         die.cu != nullptr && dwarf_tag(&die) != 0;
}

RangeIndex DebugInfo::index_unlisted_units() {
  std::vector<RangeIndex::Entry> entries;
  Dwarf_CU* unit = nullptr;
  Dwarf_Die die;
  while (dwarf_get_units(file_.handle(), unit, &unit, nullptr, nullptr, &die, nullptr) == 0) {
    if (die.cu == nullptr) continue;  // of a version that libdw does not know
    const Dwarf_Off offset = dwarf_dieoffset(&die);
    if (std::ranges::binary_search(listed_offsets_, offset)) continue;
    for (const AddressRange range : file_.ranges_of(die)) {
      if (file_.is_code(range.start)) entries.push_back({range, offset});
    }
  }
  return RangeIndex(std::move(entries));
}

std::optional<DebugInfo::Place> DebugInfo::locate(ElfAddress address) {
  const std::optional<uint64_t> placed = file_.address_of(address);
  if (!placed) return std::nullopt;
  std::optional<Dwarf_Off> offset = listed_units_.find(*placed);
  if (!offset) {
    if (!unlisted_units_) unlisted_units_ = index_unlisted_units();
    offset = unlisted_units_->find(*placed);
  }
  Dwarf_Die unit;
  if (!offset || dwarf_offdie(file_.handle(), *offset, &unit) == nullptr) return std::nullopt;
  return Place{unit, *placed};
}

InlineIndex& DebugInfo::index_of(Dwarf_Die& unit) {
  return inline_indexes_.try_emplace(dwarf_dieoffset(&unit), file_, unit).first->second;
}

void DebugInfo::index_inlined_calls(ElfAddress address) {
  const ShortageWatch watch;
  const std::scoped_lock held(mutex_);
  if (std::optional<Place> place = locate(address)) index_of(place->unit).prepare(place->address);
}

std::vector<InlinedCall> DebugInfo::inlined_calls(ElfAddress address, CallSites call_sites) {
  const ShortageWatch watch;
  const std::scoped_lock held(mutex_);
  std::optional<Place> place = locate(address);
  if (!place) return {};
  return index_of(place->unit).calls_at(place->address, call_sites);
}

SourceLine DebugInfo::source_line(ElfAddress address) {
  const ShortageWatch watch;
  const std::scoped_lock held(mutex_);
  std::optional<Place> place = locate(address);
  // libdw sorts a unit's rows by address, which mixes those of dropped code with the true ones.
  if (!place || index_of(place->unit).under_dropped_code(place->address)) return {};
  Dwarf_Line* const row = file_.lines_of(place->unit).row_at(place->address);
  const char* const file = dwarf_linesrc(row, nullptr, nullptr);
  int line = 0;
  if (file == nullptr || dwarf_lineno(row, &line) != 0) return {};
  Dwarf_Attribute attribute;
  const char* const folder =
      dwarf_formstring(dwarf_attr_integrate(&place->unit, DW_AT_comp_dir, &attribute));
  return {file, static_cast<uint32_t>(line), folder != nullptr ? folder : ""};
}

}  // namespace kvmprof::symbols
