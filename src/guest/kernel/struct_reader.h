#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>

#include "kvmprof/guest/kernel/kernel_types.h"

namespace kvmprof::guest {

// Reads a guest kernel's structs member by member, so `memory` should be one that caches. What
// cannot be read gives zeros and is remembered: a walk reads all that it needs, and asks once.
class StructReader {
 public:
  // Where a page of the kernel's was found.
  struct Page {
    uint64_t number = UINT64_MAX;
    GuestPhysical start;
  };
  using KnownPages = std::array<Page, 1024>;

  // `known` lets one reader after another do without the page tables. It is for objects in the
  // kernel's image or its direct map, whose pages never move: so not for stacks or modules.
  StructReader(const PhysicalMemory& memory, const LinuxKernel& kernel, KnownPages* known = nullptr)
      : memory_(memory), kernel_(kernel), known_(known) {}

  const PhysicalMemory& memory() const { return memory_; }
  size_t word_size() const { return kernel_.word_size; }

  // A member that this kernel lacks has no size, and reads as zero. Of a long one, the start.
  uint64_t value(GuestVirtual object, KernelField field) {
    uint64_t value = 0;
    read(object + field.offset,
         mutable_bytes_of(value).first(std::min<size_t>(field.size, sizeof value)));
    return value;
  }

  int32_t integer(GuestVirtual object, KernelField field) {
    return static_cast<int32_t>(value(object, field));
  }
  GuestVirtual pointer(GuestVirtual object, KernelField field) {
    return GuestVirtual(value(object, field));
  }

  // An element of the array that `field` is.
  uint64_t word(GuestVirtual object, KernelField field, uint64_t index) {
    return value(object + (index * word_size()),
                 {field.offset, static_cast<uint32_t>(word_size())});
  }

  // Up to the first NUL.
  std::string text(GuestVirtual address, size_t size) {
    std::array<std::byte, 256> buffer;  // NOLINT(*-member-init): read() fills what is used
    const MutableBytes bytes = MutableBytes(buffer).first(std::min(size, buffer.size()));
    read(address, bytes);
    return std::string(ByteReader(bytes).padded_string(bytes.size()));
  }

  // The first entry that `is_wanted`, or null, of a list that ends at its head or at null.
  GuestVirtual find_in_list(GuestVirtual head, KernelField link, const auto& is_wanted) {
    constexpr int kMaxLength = 1 << 14;
    GuestVirtual next(word(head, {}, 0));
    for (int count = 0; count < kMaxLength && next != head && next.value != 0; ++count) {
      if (is_wanted(next - link.offset)) return next - link.offset;
      next = GuestVirtual(word(next, {}, 0));
    }
    return {};
  }

  void read(GuestVirtual address, MutableBytes into) {
    for (MutableBytes rest = into; !rest.empty();) {
      const size_t size = std::min(rest.size(), kGuestPageSize - (address.value % kGuestPageSize));
      const std::optional<GuestPhysical> place = physical_of(address);
      if (!place || !memory_.read(*place, rest.first(size))) {
        ok_ = false;
        std::ranges::fill(into, std::byte{});
        return;
      }
      address = address + size;
      rest = rest.subspan(size);
    }
  }

  std::optional<GuestPhysical> physical_of(GuestVirtual address) {
    const uint64_t number = address.value / kGuestPageSize;
    Page& page = known_ ? (*known_)[number % known_->size()] : recent_[number % recent_.size()];
    if (page.number != number) {
      // A null pointer needs no look at the tables.
      if (number == 0) return std::nullopt;
      const auto found = translate(memory_, kernel_.tables, GuestVirtual(number * kGuestPageSize));
      if (!found) return std::nullopt;
      page = {number, found->address};
    }
    return page.start + (address.value % kGuestPageSize);
  }

  bool ok() const { return ok_; }
  // Gives ok(), and starts afresh.
  bool take_ok() { return std::exchange(ok_, true); }

 private:
  const PhysicalMemory& memory_;
  const LinuxKernel& kernel_;
  KnownPages* known_;
  std::array<Page, 16> recent_;
  bool ok_ = true;
};

}  // namespace kvmprof::guest
