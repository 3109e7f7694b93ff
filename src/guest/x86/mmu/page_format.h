// The shape of x86 page tables. Level 1 is the table of 4 KiB pages.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kvmprof/guest/x86/mmu/paging.h"

namespace kvmprof::guest {

constexpr uint64_t kEntryPresent = 1;
constexpr uint64_t kEntryUser = 1U << 2;
constexpr uint64_t kEntryLarge = 1U << 7;
constexpr uint64_t kEntryNoExecute = uint64_t{1} << 63;
// Bits 12 to 46. No RAM lies higher, and bit 47 or 51 may mark a page as encrypted.
constexpr uint64_t kEntryAddress = (uint64_t{1} << 47) - kGuestPageSize;

struct PageFormat {
  static constexpr PageFormat of(PageTables::Format format) {
    switch (format) {
      case PageTables::Format::TwoLevel:
        return {2, 10, 32};
      case PageTables::Format::Pae:
        return {3, 9, 32};
      case PageTables::Format::FourLevel:
        return {4, 9, 48};
      case PageTables::Format::FiveLevel:
        return {5, 9, 57};
      case PageTables::Format::Off:
        break;
    }
    return {0, 9, 32};
  }

  constexpr size_t word_size() const { return address_bits == 32 ? 4 : 8; }
  constexpr size_t entry_size() const { return kGuestPageSize >> index_bits; }
  // One entry of this level covers 2^shift bytes.
  constexpr unsigned shift(unsigned level) const { return 12 + ((level - 1) * index_bits); }
  // PAE's pgd has four entries, which carry no permissions.
  constexpr bool is_pae_top(unsigned level) const { return levels == 3 && level == 3; }
  constexpr size_t entry_count(unsigned level) const {
    return is_pae_top(level) ? 4 : size_t{1} << index_bits;
  }
  constexpr bool maps_page(uint64_t entry, unsigned level) const {
    return level == 1 || (level <= 3 && !is_pae_top(level) && (entry & kEntryLarge) != 0);
  }

  unsigned levels;
  unsigned index_bits;
  unsigned address_bits;
};

}  // namespace kvmprof::guest
