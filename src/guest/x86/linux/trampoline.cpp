#include "kvmprof/guest/x86/linux/trampoline.h"

#include <algorithm>

#include "kvmprof/base/ranges.h"

#include "memory/recent_pages.h"
#include "memory/touched_memory.h"
#include "x86/mmu/kernel_tables.h"
#include "x86/mmu/page_format.h"

namespace kvmprof::guest {
namespace {

constexpr size_t kMaxImages = 4;
constexpr uint64_t kMaxImageSize32 = 64 << 20;

// The pgd's first entry maps the trampoline itself, and the rest of its user half is empty. Its
// last entry is the kernel's own.
bool may_be_trampoline_pgd(ByteReader page) {
  const uint64_t last = page.at(kGuestPageSize - 8).u64();
  return (last & page.u64() & kEntryPresent) != 0 &&
         std::ranges::count(page.bytes(1024), std::byte{0}) == 1024;
}

// The image is in one piece. Once the kernel has booted, its data is what may not be executed.
std::optional<BootedImage> image_mapped_by(const PhysicalMemory& ram, const PageTables& tables) {
  const RecentPages memory(ram, SIZE_MAX);
  PhysicalRanges code;
  PhysicalRanges data;
  std::optional<KernelMapping> mapping;
  for (GuestVirtual step = kImageArea; step - kImageArea < kImageAreaSize;
       step = step + kImageAlignment) {
    const std::optional<Translation> page = translate(memory, tables, step);
    if (!page) continue;
    if (!mapping) mapping = {tables, step, page->address};
    if (page->address != mapping->physical_of(step)) break;
    extend_ranges(page->executable ? code : data, {page->address, page->address + kImageAlignment});
  }
  if (code.empty() || code.front().start.value % kImageAlignment != 0) return std::nullopt;
  data.insert(data.end(), code.begin(), code.end());
  return BootedImage{std::move(data), tables};
}

// On i386 the trampoline has a header: the address at which a CPU enters the kernel, and the limit
// and the address of a GDT with four entries in the kernel's data.
std::optional<BootedImage> image_in_header(ByteReader page) {
  constexpr size_t kLimitOffset = 6;
  constexpr auto kLimitsLowByte = static_cast<char>(kBootGdtLimit);
  const Bytes bytes = page.rest();
  for (size_t at = kLimitOffset; (at = as_text(bytes).find(kLimitsLowByte, at)) < bytes.size();
       ++at) {
    if ((at - kLimitOffset) % 4 != 0) continue;
    ByteReader header = ByteReader(bytes).at(at - kLimitOffset);
    const GuestPhysical entry(header.u32());
    if (header.u16() != 0 || header.u16() != kBootGdtLimit || entry < kLowMemory.end) continue;
    const GuestPhysical gdt(header.u32());
    if (gdt > entry && gdt - entry < kMaxImageSize32) return BootedImage{{{entry, gdt}}, {}};
  }
  return std::nullopt;
}

}  // namespace

std::vector<BootedImage> find_booted_images(const PhysicalMemory& memory) {
  using enum PageTables::Format;
  const ByteBuffer low = TouchedMemory(memory).copy(kLowMemory);
  std::vector<BootedImage> images;
  const auto add = [&](std::optional<BootedImage> image) {
    if (image) images.push_back(std::move(*image));
  };
  // The kernel takes the highest free pages.
  for (size_t end = low.size(); end > 0 && images.size() < kMaxImages; end -= kGuestPageSize) {
    const GuestPhysical address(end - kGuestPageSize);
    const ByteReader page = ByteReader(low).at(address.value).take(kGuestPageSize);
    add(image_in_header(page));
    if (!may_be_trampoline_pgd(page)) continue;
    for (const auto format : {FourLevel, FiveLevel})
      add(image_mapped_by(memory, {format, address}));
  }
  return images;
}

size_t hash_of_trampolines(const PhysicalMemory& memory) {
  return std::hash<std::string_view>()(
      as_text(TouchedMemory(memory).copy({kFirmwareEnd, kLowMemory.end})));
}

}  // namespace kvmprof::guest
