// A type for each address space, so that an address cannot be used in the wrong one.
#pragma once

#include <compare>
#include <cstdint>

namespace kvmprof::inline base {

template <typename Space>
struct Address {
  uint64_t value = 0;

  constexpr Address() = default;
  constexpr explicit Address(uint64_t address) : value(address) {}

  constexpr Address operator+(uint64_t distance) const { return Address(value + distance); }
  constexpr Address operator-(uint64_t distance) const { return Address(value - distance); }
  constexpr uint64_t operator-(Address other) const { return value - other.value; }
  constexpr auto operator<=>(const Address&) const = default;
};

using FileOffset = Address<struct FileOffsetSpace>;
// An address as the linker assigned it: what symbol tables and DWARF speak of.
using ElfAddress = Address<struct ElfAddressSpace>;
using GuestVirtual = Address<struct GuestVirtualSpace>;
using GuestPhysical = Address<struct GuestPhysicalSpace>;
using VmmAddress = Address<struct VmmAddressSpace>;

// Half-open. Plain integers are addresses as the profiled code saw them when it ran.
template <typename T>
struct Range {
  T start{};
  T end{};

  constexpr bool empty() const { return end <= start; }
  constexpr uint64_t size() const { return empty() ? 0 : end - start; }
  constexpr bool contains(T address) const { return start <= address && address < end; }
  constexpr bool overlaps(Range other) const { return start < other.end && other.start < end; }
  constexpr bool operator==(const Range&) const = default;
};

using AddressRange = Range<uint64_t>;

// Stops at the top of the address space instead of wrapping around.
constexpr AddressRange range_of(uint64_t start, uint64_t size) {
  return {start, size > UINT64_MAX - start ? UINT64_MAX : start + size};
}

}  // namespace kvmprof::inline base
