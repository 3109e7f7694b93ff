#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "kvmprof/guest/memory/physical_memory.h"
#include "kvmprof/guest/x86/mmu/vcpu_state.h"

namespace kvmprof::guest {

constexpr uint64_t kGuestPageSize = 4096;

// One address space of a guest.
struct PageTables {
  enum class Format : uint8_t { Off, TwoLevel, Pae, FourLevel, FiveLevel };

  // Without the bits of CR3 that are no address, such as a PCID.
  static PageTables of(const VcpuState& vcpu);

  Format format = Format::Off;
  GuestPhysical root;
  bool large_pages = true;  // only two-level paging can do without, by CR4.PSE

  bool operator==(const PageTables&) const = default;
};

struct Translation {
  // The entries that led there. While they read the same, the translation holds.
  struct Entry {
    GuestPhysical address;
    uint64_t value = 0;
  };

  GuestPhysical address;
  uint64_t contiguous = 0;  // bytes from `address` to the end of its page, large or small
  bool executable = false;
  bool user = false;
  std::array<Entry, 5> entries{};
  uint8_t entry_count = 0;
};

std::optional<Translation> translate(const PhysicalMemory& memory, const PageTables& tables,
                                     GuestVirtual address);

// False when any part is not mapped to RAM.
bool read_virtual(const PhysicalMemory& memory, const PageTables& tables, GuestVirtual address,
                  MutableBytes into);

}  // namespace kvmprof::guest
