// Finds and checks the page tables that a Linux kernel keeps for itself, with no register's help.
#pragma once

#include "kvmprof/guest/x86/mmu/paging.h"

#include "kernel/vmcoreinfo.h"
#include "memory/touched_memory.h"

namespace kvmprof::guest {

// On x86-64 the image lies in this gigabyte, moved by a multiple of 2 MiB.
constexpr GuestVirtual kImageArea(0xffffffff80000000);
constexpr uint64_t kImageAreaSize = 1 << 30;
constexpr uint64_t kImageAlignment = 2 << 20;

// A kernel's image is in one piece, so one place in it tells where all the others lie.
struct KernelMapping {
  GuestPhysical physical_of(GuestVirtual address) const { return physical + (address - place); }
  // Whether the tables agree.
  bool holds_for(const PhysicalMemory& memory, GuestVirtual address) const;
  size_t word_size() const;

  PageTables tables;
  GuestVirtual place;
  GuestPhysical physical;
};

// Where `tables` map this place in the image.
std::optional<KernelMapping> find_place(const PhysicalMemory& memory, const PageTables& tables,
                                        GuestPhysical physical);

// Both ways to a mapping throw Error.
KernelMapping kernel_mapping_from(const TouchedMemory& memory, const Vmcoreinfo& info);
// `rodata` is any place in the read-only data of the image, and becomes the mapping's.
KernelMapping kernel_mapping_around(const TouchedMemory& memory, GuestPhysical rodata);

// Throws Error unless there are page tables wherever `tables` say so, and no kernel has booted
// since. A kernel spreads its tables over all its RAM, so this fails when a part is misplaced.
void check_kernel_tables(const TouchedMemory& memory, const PageTables& tables);

// The symbol of the pgd.
const char* pgd_symbol(size_t word_size);

}  // namespace kvmprof::guest
