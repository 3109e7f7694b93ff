#include "kvmprof/guest/x86/mmu/paging.h"

#include <algorithm>

#include "x86/mmu/page_format.h"

namespace kvmprof::guest {
namespace {

constexpr uint64_t kCr0Paging = uint64_t{1} << 31;
constexpr uint64_t kCr4LargePages = 1U << 4;
constexpr uint64_t kCr4Pae = 1U << 5;
constexpr uint64_t kCr4FiveLevels = 1U << 12;

bool is_canonical(GuestVirtual address, const PageFormat& format) {
  if (format.word_size() == 4) return address.value <= UINT32_MAX;
  const int64_t sign = static_cast<int64_t>(address.value) >> (format.address_bits - 1);
  return sign == 0 || sign == -1;
}

GuestPhysical page_of(uint64_t entry, const PageFormat& format, unsigned level) {
  const uint64_t page = align_down(entry & kEntryAddress, uint64_t{1} << format.shift(level));
  // A 4 MiB page keeps bits 32 to 39 of its address in bits 13 to 20.
  const bool is_4_mib = format.entry_size() == 4 && level == 2;
  return GuestPhysical(is_4_mib ? page | (((entry >> 13) & 0xff) << 32) : page);
}

}  // namespace

PageTables PageTables::of(const VcpuState& vcpu) {
  if ((vcpu.cr0 & kCr0Paging) == 0) return {};
  if (vcpu.long_mode) {
    return {(vcpu.cr4 & kCr4FiveLevels) != 0 ? Format::FiveLevel : Format::FourLevel,
            GuestPhysical(vcpu.cr3 & kEntryAddress)};
  }
  if ((vcpu.cr4 & kCr4Pae) != 0) return {Format::Pae, GuestPhysical(vcpu.cr3 & 0xffffffe0)};
  return {Format::TwoLevel, GuestPhysical(vcpu.cr3 & 0xfffff000), (vcpu.cr4 & kCr4LargePages) != 0};
}

std::optional<Translation> translate(const PhysicalMemory& memory, const PageTables& tables,
                                     GuestVirtual address) {
  const PageFormat format = PageFormat::of(tables.format);
  if (!is_canonical(address, format)) return std::nullopt;

  Translation found{.address = GuestPhysical(address.value),
                    .contiguous = kGuestPageSize - (address.value % kGuestPageSize),
                    .executable = true,
                    .user = true};
  GuestPhysical table = tables.root;
  for (unsigned level = format.levels; level > 0; --level) {
    const uint64_t index = (address.value >> format.shift(level)) % format.entry_count(level);
    Translation::Entry& entry = found.entries[found.entry_count++];
    entry.address = table + (index * format.entry_size());
    if (!memory.read(entry.address, mutable_bytes_of(entry.value).first(format.entry_size())) ||
        (entry.value & kEntryPresent) == 0) {
      return std::nullopt;
    }
    if (!format.is_pae_top(level)) {
      found.executable &= (entry.value & kEntryNoExecute) == 0;
      found.user &= (entry.value & kEntryUser) != 0;
    }
    if (level == 1 || (tables.large_pages && format.maps_page(entry.value, level))) {
      const uint64_t size = uint64_t{1} << format.shift(level);
      found.address = page_of(entry.value, format, level) + (address.value % size);
      found.contiguous = size - (address.value % size);
      break;
    }
    table = GuestPhysical(entry.value & kEntryAddress);
  }
  return found;
}

bool read_virtual(const PhysicalMemory& memory, const PageTables& tables, GuestVirtual address,
                  MutableBytes into) {
  if (!into.empty() && address + (into.size() - 1) < address) return false;
  while (!into.empty()) {
    const std::optional<Translation> page = translate(memory, tables, address);
    if (!page) return false;
    const size_t size = std::min<uint64_t>(page->contiguous, into.size());
    if (!memory.read(page->address, into.first(size))) return false;
    address = address + size;
    into = into.subspan(size);
  }
  return true;
}

}  // namespace kvmprof::guest
