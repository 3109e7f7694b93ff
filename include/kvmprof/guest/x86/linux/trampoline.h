// Each Linux kernel puts the code that starts other CPUs, the trampoline, below 1 MiB, whether or
// not there are other CPUs. A reset leaves the rest of RAM as it was, but each boot writes the
// trampoline anew, and it leads to that boot's kernel. So no RAM needs to be searched, and no vCPU
// stopped.
#pragma once

#include <optional>

#include "kvmprof/guest/x86/mmu/paging.h"

namespace kvmprof::guest {

constexpr Range<GuestPhysical> kLowMemory{GuestPhysical(0), GuestPhysical(640 << 10)};

// Linux leaves the first 64 KiB to the firmware, which keeps its vectors, clock and stack there.
constexpr GuestPhysical kFirmwareEnd(64 << 10);
constexpr uint16_t kBootGdtLimit = 31;  // in the header of an i386 kernel's trampoline

struct BootedImage {
  // Where the kernel's read-only data may be, the likeliest first.
  PhysicalRanges parts;
  // The trampoline's own, which map the image. An i386 kernel has none.
  std::optional<PageTables> tables;
};

// The images that trampolines lead to: none unless Linux has booted, and seldom more than one.
std::vector<BootedImage> find_booted_images(const PhysicalMemory& memory);

// A number that changes when a kernel boots.
size_t hash_of_trampolines(const PhysicalMemory& memory);

}  // namespace kvmprof::guest
