#include "x86/mmu/kernel_tables.h"

#include <map>
#include <set>

#include "kvmprof/base/error.h"
#include "kvmprof/guest/x86/linux/trampoline.h"

#include "x86/mmu/page_format.h"

namespace kvmprof::guest {
namespace {

using Format = PageTables::Format;

// On i386 the image lies among all low memory, which starts at one of these.
constexpr std::array<uint64_t, 5> kPageOffsets{0xc0000000, 0xb0000000, 0x80000000, 0x78000000,
                                               0x40000000};

constexpr uint64_t kMaxRodataToTopTable = 128 << 20;
constexpr uint64_t kMaxBetweenStaticTables = 64 * kGuestPageSize;
constexpr size_t kMaxTopTablesTried = 32;
constexpr size_t kMaxTablesChecked = 1024;
// Neither an address, nor a mark of encryption, nor used by Linux.
constexpr uint64_t kEntryUnused = 0x0077'0000'0000'0000;

// Each process has a pgd that maps the kernel, and may have it in a freed part of the image.
// The kernel's own maps no user space, and the linker put it next to the table of its last entry.
bool may_be_own_pgd(ByteReader page, const PageTables& tables) {
  const PageFormat format = PageFormat::of(tables.format);
  const size_t size = format.entry_size();
  const uint64_t last = page.at((format.entry_count(format.levels) - 1) * size).word(size);
  const uint64_t next = last & kEntryAddress;
  return page.word(size) == 0 && (last & kEntryPresent) != 0 &&
         std::max(next, tables.root.value) - std::min(next, tables.root.value) <=
             kMaxBetweenStaticTables;
}

// An x86-64 kernel starts its other CPUs with a pgd in the first megabyte, which shares its
// last entry with the kernel's own. A reset leaves the rest of RAM as it was, but each boot writes
// that table anew.
bool another_kernel_has_booted(const TouchedMemory& memory, const PageTables& tables) {
  constexpr size_t kLastEntry = kGuestPageSize - 8;
  const uint64_t own =
      ByteReader(memory.copy({tables.root, tables.root + kGuestPageSize})).at(kLastEntry).u64();
  const ByteBuffer low = memory.copy(kLowMemory);
  bool found_another = false;
  for (ByteReader pages(low); !pages.at_end();) {
    ByteReader page = pages.take(kGuestPageSize);
    const uint64_t last = page.at(kLastEntry).u64();
    if ((last & kEntryAddress) == (own & kEntryAddress)) return false;
    found_another |= (last & ~kEntryAddress) == 0x67 && (page.u64() & 0xffb) == 0x63 &&
                     std::ranges::count(page.bytes(1024), std::byte{0}) == 1024;
  }
  return found_another;
}

// Adds the tables that this one points to. Returns whether it has any entry.
bool read_table(const TouchedMemory& memory, GuestPhysical table, const PageFormat& format,
                unsigned level, std::set<GuestPhysical>& below) {
  const ByteBuffer bytes =
      memory.copy({table, table + (format.entry_count(level) * format.entry_size())});
  bool has_entries = false;
  for (ByteReader entries(bytes); !entries.at_end();) {
    const uint64_t entry = entries.word(format.entry_size());
    if ((entry & kEntryPresent) == 0) continue;
    if ((entry & kEntryUnused) != 0) fail("its page table at {:#x} is garbled", table.value);
    has_entries = true;
    if (!format.maps_page(entry, level) && below.size() < kMaxTablesChecked) {
      below.emplace(entry & kEntryAddress);
    }
  }
  return has_entries;
}

}  // namespace

bool KernelMapping::holds_for(const PhysicalMemory& memory, GuestVirtual address) const {
  const std::optional<Translation> found = translate(memory, tables, address);
  return found && found->address == physical_of(address);
}

size_t KernelMapping::word_size() const { return PageFormat::of(tables.format).word_size(); }

const char* pgd_symbol(size_t word_size) {
  return word_size == 8 ? "init_top_pgt" : "swapper_pg_dir";
}

std::optional<KernelMapping> find_place(const PhysicalMemory& memory, const PageTables& tables,
                                        GuestPhysical physical) {
  KernelMapping mapping{tables, {}, physical};
  const auto is_at = [&](GuestVirtual place) {
    mapping.place = place;
    return mapping.holds_for(memory, place);
  };
  if (mapping.word_size() == 4) {
    for (const uint64_t offset : kPageOffsets) {
      if (is_at(GuestVirtual(offset + physical.value))) return mapping;
    }
    return std::nullopt;
  }
  for (uint64_t offset = physical.value % kImageAlignment; offset < kImageAreaSize;
       offset += kImageAlignment) {
    if (is_at(kImageArea + offset)) return mapping;
  }
  return std::nullopt;
}

KernelMapping kernel_mapping_from(const TouchedMemory& memory, const Vmcoreinfo& info) {
  const GuestVirtual top = info.symbol("swapper_pg_dir").value_or(GuestVirtual());
  std::vector<PageTables> candidates;
  if (const std::optional<int64_t> base = info.number("phys_base")) {
    candidates.push_back(
        {info.number("pgtable_l5_enabled") == 1 ? Format::FiveLevel : Format::FourLevel,
         GuestPhysical(top - kImageArea + static_cast<uint64_t>(*base))});
  } else {
    for (const uint64_t offset : kPageOffsets) {
      candidates.push_back({info.text("CONFIG_X86_PAE") == "y" ? Format::Pae : Format::TwoLevel,
                            GuestPhysical(top.value - offset)});
    }
  }
  for (const PageTables& tables : candidates) {
    const KernelMapping mapping{tables, top, tables.root};
    if (tables.root.value <= kEntryAddress && mapping.holds_for(memory, top)) return mapping;
  }
  fail("its page tables are not where its VMCOREINFO says");
}

KernelMapping kernel_mapping_around(const TouchedMemory& memory, GuestPhysical rodata) {
  constexpr uint64_t kChunkSize = 1 << 20;
  const GuestPhysical first(align_up(rodata.value, kGuestPageSize));
  size_t tried = 0;
  for (GuestPhysical chunk = first; chunk - first < kMaxRodataToTopTable;
       chunk = chunk + kChunkSize) {
    const ByteBuffer bytes = memory.copy({chunk, chunk + kChunkSize});
    for (ByteReader pages(bytes); !pages.at_end() && tried < kMaxTopTablesTried;) {
      const GuestPhysical root = chunk + pages.position();
      const ByteReader page = pages.take(kGuestPageSize);
      for (const Format format :
           {Format::FourLevel, Format::FiveLevel, Format::Pae, Format::TwoLevel}) {
        if (!may_be_own_pgd(page, {format, root})) continue;
        ++tried;
        if (const auto mapping = find_place(memory, {format, root}, rodata)) return *mapping;
      }
    }
  }
  fail("no page tables in its image map it");
}

void check_kernel_tables(const TouchedMemory& memory, const PageTables& tables) {
  const PageFormat format = PageFormat::of(tables.format);
  if (format.word_size() == 8 && another_kernel_has_booted(memory, tables)) {
    fail("it is left over from an earlier boot");
  }

  struct Gigabyte {
    size_t tables = 0;
    bool has_entries = false;
  };
  std::map<uint64_t, Gigabyte> gigabytes;
  std::set<GuestPhysical> layer{tables.root};
  for (unsigned level = format.levels; level > 0; --level) {
    std::set<GuestPhysical> below;
    for (const GuestPhysical table : layer) {
      Gigabyte& gigabyte = gigabytes[table.value >> 30];
      gigabyte.has_entries |= read_table(memory, table, format, level, below);
      ++gigabyte.tables;
    }
    layer = std::move(below);
  }
  // A table or two may well be empty.
  for (const auto& [number, gigabyte] : gigabytes) {
    if (gigabyte.tables > 2 && !gigabyte.has_entries) {
      fail("its page tables above {:#x} are missing", number << 30);
    }
  }
}

}  // namespace kvmprof::guest
