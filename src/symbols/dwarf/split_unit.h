#pragma once

#include <elfutils/libdw.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "dwarf/split_file.h"

namespace kvmprof::symbols {

// What a split unit leaves in the program, since the linker must relocate it.
struct Skeleton {
  // `all_addresses` and `all_ranges` are the program's .debug_addr and .debug_ranges.
  Skeleton(Dwarf_Die& unit, const ByteReader& all_addresses, const ByteReader& all_ranges);

  uint64_t id = 0;
  Dwarf_Half version = 0;
  uint8_t address_size = 0;
  uint8_t offset_size = 0;
  Dwarf_Addr base_address = 0;
  // Each begins with this unit's part.
  ByteReader addresses;
  ByteReader ranges;
};

// The entries of one unit of split DWARF. libdw joins them to their skeleton only in a .dwo that it
// has found and unpacked itself, so their addresses are looked up here.
class SplitUnit {
 public:
  // Null unless `file` has the unit with the skeleton's id.
  static std::unique_ptr<SplitUnit> find(SplitFile& file, const Skeleton& skeleton);

  SplitUnit(const Skeleton& skeleton, std::shared_ptr<const ElfFile> image);

  Dwarf_Die root() const { return root_; }
  uint64_t size() const { return image_->size(); }
  // Each entry of a list costs one of `patience`.
  std::vector<AddressRange> ranges_of(Dwarf_Die& die, uint64_t& patience) const;

 private:
  uint64_t address_at(uint64_t index) const;
  std::optional<uint64_t> address_in(Dwarf_Attribute& attribute) const;
  ByteReader list_of(Dwarf_Attribute& attribute) const;
  // Each gives nothing at the list's end, and an empty range for an entry that sets the base.
  std::optional<AddressRange> next_of_dwarf4(ByteReader& list, uint64_t& base) const;
  std::optional<AddressRange> next_of_dwarf5(ByteReader& list, uint64_t& base) const;

  Skeleton skeleton_;
  std::shared_ptr<const ElfFile> image_;
  ByteReader range_lists_;
  CHandle<Dwarf, dwarf_end> dwarf_;
  Dwarf_Die root_{};
};

}  // namespace kvmprof::symbols
