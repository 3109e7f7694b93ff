#include "dwarf/split_unit.h"

#include <dwarf.h>

#include <utility>

#include "kvmprof/base/leb128.h"

#include "dwarf/dwarf_attributes.h"

namespace kvmprof::symbols {

Skeleton::Skeleton(Dwarf_Die& unit, const ByteReader& all_addresses, const ByteReader& all_ranges) {
  // Asked for the split entry too, libdw would open whatever file the skeleton names.
  dwarf_cu_info(unit.cu, &version, nullptr, nullptr, nullptr, &id, &address_size, &offset_size);
  dwarf_lowpc(&unit, &base_address);
  const auto part_of = [&](const ByteReader& table, unsigned base) {
    return ByteReader(table.at(written_number(unit, base).value_or(0)).rest(), table.order());
  };
  addresses = part_of(all_addresses, version >= 5 ? DW_AT_addr_base : DW_AT_GNU_addr_base);
  ranges = part_of(all_ranges, DW_AT_GNU_ranges_base);
}

std::unique_ptr<SplitUnit> SplitUnit::find(SplitFile& file, const Skeleton& skeleton) {
  auto image =
      ElfFile::from_bytes(file.image_for(skeleton.id, skeleton.version, skeleton.offset_size));
  if (!image) return nullptr;
  auto unit = std::make_unique<SplitUnit>(skeleton, std::move(image));
  return unit->root_.cu != nullptr ? std::move(unit) : nullptr;
}

SplitUnit::SplitUnit(const Skeleton& skeleton, std::shared_ptr<const ElfFile> image)
    : skeleton_(skeleton),
      image_(std::move(image)),
      range_lists_(image_->contents(".debug_rnglists.dwo")),
      dwarf_(dwarf_begin_elf(image_->handle(), DWARF_C_READ, nullptr)) {
  Dwarf_CU* unit = nullptr;
  uint8_t type = 0;
  Dwarf_Die die;
  while (dwarf_get_units(dwarf_.get(), unit, &unit, nullptr, &type, &die, nullptr) == 0) {
    uint64_t id = 0;
    dwarf_cu_info(unit, nullptr, nullptr, nullptr, nullptr, &id, nullptr, nullptr);
    if (type != DW_UT_split_compile || id != skeleton.id) continue;
    root_ = die;
    return;
  }
}

uint64_t SplitUnit::address_at(uint64_t index) const {
  ByteReader addresses = skeleton_.addresses;
  addresses.array(index, skeleton_.address_size);
  return addresses.word(skeleton_.address_size);
}

std::optional<uint64_t> SplitUnit::address_in(Dwarf_Attribute& attribute) const {
  switch (attribute.form) {
    case DW_FORM_GNU_addr_index:
    case DW_FORM_addrx:
    case DW_FORM_addrx1:
    case DW_FORM_addrx2:
    case DW_FORM_addrx3:
    case DW_FORM_addrx4:
      return address_at(written_number(attribute).value_or(UINT64_MAX));
    default:
      return std::nullopt;
  }
}

ByteReader SplitUnit::list_of(Dwarf_Attribute& attribute) const {
  const uint64_t number = written_number(attribute).value_or(UINT64_MAX);
  if (skeleton_.version < 5) return skeleton_.ranges.at(number);
  if (attribute.form != DW_FORM_rnglistx) return range_lists_.at(number);
  const size_t header_size = skeleton_.offset_size == 8 ? 20 : 12;
  ByteReader offsets = range_lists_.at(header_size);
  offsets.array(number, skeleton_.offset_size);
  const uint64_t offset = offsets.word(skeleton_.offset_size);
  return offsets.ok() ? range_lists_.at(header_size + offset) : ByteReader();
}

std::optional<AddressRange> SplitUnit::next_of_dwarf4(ByteReader& list, uint64_t& base) const {
  const uint64_t start = list.word(skeleton_.address_size);
  const uint64_t end = list.word(skeleton_.address_size);
  if (start == 0 && end == 0) return std::nullopt;
  if (start != (skeleton_.address_size == 8 ? UINT64_MAX : UINT32_MAX)) {
    return AddressRange{base + start, base + end};
  }
  base = end;
  return AddressRange();
}

// A .dwo has no relocations, and so no entry that holds an address itself.
std::optional<AddressRange> SplitUnit::next_of_dwarf5(ByteReader& list, uint64_t& base) const {
  const uint8_t kind = list.u8();
  const uint64_t first = read_uleb128(list);
  switch (kind) {
    case DW_RLE_base_addressx:
      base = address_at(first);
      return AddressRange();
    case DW_RLE_startx_endx:
      return AddressRange{address_at(first), address_at(read_uleb128(list))};
    case DW_RLE_startx_length:
      return range_of(address_at(first), read_uleb128(list));
    case DW_RLE_offset_pair:
      return AddressRange{base + first, base + read_uleb128(list)};
    default:
      return std::nullopt;
  }
}

std::vector<AddressRange> SplitUnit::ranges_of(Dwarf_Die& die, uint64_t& patience) const {
  Dwarf_Attribute low;
  Dwarf_Attribute high;
  if (dwarf_attr(&die, DW_AT_low_pc, &low) != nullptr &&
      dwarf_attr(&die, DW_AT_high_pc, &high) != nullptr) {
    const std::optional<uint64_t> start = address_in(low);
    if (!start) return {};
    const AddressRange range{*start,
                             address_in(high).value_or(*start + written_number(high).value_or(0))};
    return range.empty() ? std::vector<AddressRange>() : std::vector{range};
  }
  std::vector<AddressRange> ranges;
  Dwarf_Attribute attribute;
  if (dwarf_attr(&die, DW_AT_ranges, &attribute) == nullptr) return ranges;
  uint64_t base = skeleton_.base_address;
  for (ByteReader list = list_of(attribute); patience > 0; --patience) {
    const std::optional<AddressRange> range =
        skeleton_.version < 5 ? next_of_dwarf4(list, base) : next_of_dwarf5(list, base);
    if (!range || !list.ok()) break;
    if (!range->empty()) ranges.push_back(*range);
  }
  return ranges;
}

}  // namespace kvmprof::symbols
