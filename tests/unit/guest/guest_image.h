// A guest's RAM and page tables, made to order.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "kvmprof/base/ranges.h"
#include "kvmprof/guest/kernel/linux_kernel.h"

namespace kvmprof::guest {

// Keeps only the pages that were written.
class SparseRam final : public PhysicalMemory {
 public:
  explicit SparseRam(uint64_t size = uint64_t{1} << 40) : size_(size) {}

  bool read_all(std::span<const Piece> pieces) const override {
    ++reads;
    for (Piece piece : pieces) {
      if (range_of(piece.address.value, piece.into.size()).end > size_) return false;
      while (!piece.into.empty()) {
        const size_t offset = piece.address.value % kGuestPageSize;
        const size_t size = std::min(piece.into.size(), kGuestPageSize - offset);
        if (const auto page = pages_.find(piece.address - offset); page != pages_.end()) {
          std::memcpy(piece.into.data(), page->second.data() + offset, size);
        } else {
          std::memset(piece.into.data(), 0, size);
          ++untouched_pages_read;
        }
        piece = {piece.address + size, piece.into.subspan(size)};
      }
    }
    return true;
  }

  PhysicalRanges touched(Range<GuestPhysical> range) const override {
    PhysicalRanges ranges;
    for (auto page = pages_.lower_bound(range.start - (range.start.value % kGuestPageSize));
         page != pages_.end() && page->first < range.end; ++page) {
      extend_ranges(ranges, intersection(range, {page->first, page->first + kGuestPageSize}));
    }
    return ranges;
  }

  void write(GuestPhysical address, Bytes bytes) {
    while (!bytes.empty()) {
      const size_t offset = address.value % kGuestPageSize;
      const size_t size = std::min(bytes.size(), kGuestPageSize - offset);
      std::memcpy(pages_[address - offset].data() + offset, bytes.data(), size);
      address = address + size;
      bytes = bytes.subspan(size);
    }
  }

  void write_word(GuestPhysical address, uint64_t value, size_t size = 8) {
    write(address, bytes_of(value).first(size));
  }

  // Makes it as if the guest had never touched these pages.
  void discard(Range<GuestPhysical> range) {
    pages_.erase(pages_.lower_bound(range.start), pages_.lower_bound(range.end));
  }

  mutable size_t reads = 0;
  mutable size_t untouched_pages_read = 0;

 private:
  uint64_t size_;
  std::map<GuestPhysical, std::array<std::byte, kGuestPageSize>> pages_;
};

// One address space. It takes the pages that it needs from `free` upwards.
class PageTableBuilder {
 public:
  static constexpr uint64_t kUser = 4;
  static constexpr uint64_t kNoExecute = uint64_t{1} << 63;

  PageTableBuilder(SparseRam& ram, PageTables tables, GuestPhysical free)
      : ram_(ram), tables_(tables), free_(free) {}

  const PageTables& tables() const { return tables_; }
  void allocate_from(GuestPhysical free) { free_ = free; }

  GuestPhysical allocate() {
    ram_.write_word(free_, 0);
    return std::exchange(free_, free_ + kGuestPageSize);
  }

  // One page: of 4 KiB at level 1, and a large one above.
  void map(GuestVirtual address, GuestPhysical page, uint64_t flags = 0, size_t level = 1) {
    ram_.write_word(entry_for(address, level), page.value | flags | (level > 1 ? 0x83 : 3),
                    entry_size());
  }

  // Maps new pages where there are none.
  void write(GuestVirtual address, Bytes bytes, uint64_t flags = 0) {
    while (!bytes.empty()) {
      const size_t offset = address.value % kGuestPageSize;
      const size_t size = std::min(bytes.size(), kGuestPageSize - offset);
      if (!translate(ram_, tables_, address)) map(address, allocate(), flags);
      ram_.write(translate(ram_, tables_, address).value().address, bytes.first(size));
      address = address + size;
      bytes = bytes.subspan(size);
    }
  }

  // Makes the tables that lead there.
  GuestPhysical entry_for(GuestVirtual address, size_t level) {
    const std::vector<unsigned> shifts = index_shifts();
    GuestPhysical table = tables_.root;
    for (size_t at = shifts.size();; --at) {
      const uint64_t index = (address.value >> shifts[at - 1]) % (kGuestPageSize / entry_size());
      const GuestPhysical entry = table + (index * entry_size());
      if (at == level) return entry;
      uint64_t value = 0;
      ram_.read(entry, mutable_bytes_of(value).first(entry_size()));
      if (value == 0) {
        const bool has_permissions = tables_.format != PageTables::Format::Pae || at < 3;
        value = allocate().value | (has_permissions ? 0x67 : 1);
        ram_.write_word(entry, value, entry_size());
      }
      table = GuestPhysical(value & 0x7fff'ffff'f000);
    }
  }

 private:
  size_t entry_size() const { return tables_.format == PageTables::Format::TwoLevel ? 4 : 8; }

  std::vector<unsigned> index_shifts() const {
    switch (tables_.format) {
      case PageTables::Format::TwoLevel:
        return {12, 22};
      case PageTables::Format::Pae:
        return {12, 21, 30};
      case PageTables::Format::FourLevel:
        return {12, 21, 30, 39};
      default:
        return {12, 21, 30, 39, 48};
    }
  }

  SparseRam& ram_;
  PageTables tables_;
  GuestPhysical free_;
};

inline void edit_symbols(LinuxKernel& kernel, const auto& edit) {
  std::vector<GuestSymbol> symbols = kernel.symbols.unpack();
  edit(symbols);
  kernel.symbols = PackedSymbols(symbols);
}

inline void add_symbol(LinuxKernel& kernel, const GuestSymbol& symbol) {
  edit_symbols(kernel, [&](auto& symbols) { symbols.push_back(symbol); });
}

inline void erase_symbols(LinuxKernel& kernel, const auto& is_unwanted) {
  edit_symbols(kernel, [&](auto& symbols) { std::erase_if(symbols, is_unwanted); });
}

}  // namespace kvmprof::guest
