#include "files/page_cache.h"

#include <linux/magic.h>

#include "memory/recent_pages.h"

namespace kvmprof::guest {
namespace {

constexpr int kMaxXarrayDepth = 11;
constexpr uint64_t kMaxFolioPages = uint64_t{1} << 18;

// In an xarray the low bits are 2 for its own entries, and odd for what is left of an evicted
// folio.
bool is_internal(uint64_t entry) { return entry % 4 == 2; }
bool is_node(uint64_t entry) { return is_internal(entry) && entry > kGuestPageSize; }

uint64_t load_xarray_entry(StructReader& reader, const MappedFileLayout::PageCache& cache,
                           GuestVirtual mapping, uint64_t index) {
  const uint64_t width = std::max<uint64_t>(cache.slots.size / reader.word_size(), 1);
  uint64_t entry = reader.value(mapping, cache.root);
  if (!is_node(entry)) return index == 0 ? entry : 0;
  for (int depth = 0; depth < kMaxXarrayDepth && is_node(entry); ++depth) {
    const GuestVirtual node(entry - 2);
    const uint64_t slot = index >> (reader.value(node, cache.shift) % 64);
    if (depth == 0 && slot >= width) return 0;
    entry = reader.word(node, cache.slots, slot % width);
    // Of the slots that a large folio fills, all but the first hold the number of the first.
    if (is_internal(entry) && entry / 4 < width) entry = reader.word(node, cache.slots, entry / 4);
  }
  return entry;
}

using PagePlaces = std::vector<std::optional<GuestPhysical>>;

PagePlaces find_cached_pages(const LinuxKernel& kernel, const MappedFileLayout& layout,
                             GuestVirtual inode, AddressRange indexes) {
  // Each page's struct may lie elsewhere, under page tables of its own.
  constexpr size_t kReadsPerPage = 4;
  const RecentPages memory(*kernel.memory, 64 + (kReadsPerPage * indexes.size()));
  StructReader reader(memory, kernel);
  PagePlaces places(indexes.size());
  // Before Linux 6.7, hugetlbfs counts its files' pages in huge ones.
  const GuestVirtual system = reader.pointer(inode, layout.inode.file_system);
  if (reader.value(system, layout.file_system_magic) == HUGETLBFS_MAGIC) return places;
  const GuestVirtual mapping = reader.pointer(inode, layout.inode.pages);
  reader.take_ok();
  for (uint64_t index = indexes.start; index < indexes.end; ++index) {
    places[index - indexes.start] = find_cached_page(reader, layout, mapping, index);
  }
  return places;
}

}  // namespace

std::optional<GuestPhysical> find_cached_page(StructReader& reader, const MappedFileLayout& layout,
                                              GuestVirtual mapping, uint64_t index) {
  if (!layout.page_cache) return std::nullopt;
  const MappedFileLayout::PageCache& cache = *layout.page_cache;
  const GuestVirtual folio(load_xarray_entry(reader, cache, mapping, index));
  const bool is_folio = folio.value != 0 && folio.value % 4 == 0 &&
                        (reader.value(folio, cache.flags) & cache.uptodate) != 0 &&
                        reader.pointer(folio, cache.mapping) == mapping;
  const uint64_t within = is_folio ? index - reader.value(folio, cache.index) : 0;
  if (!reader.take_ok() || !is_folio || within >= kMaxFolioPages) return std::nullopt;
  return GuestPhysical((((folio - cache.vmemmap) / cache.page_size) + within) * kGuestPageSize);
}

FilePart read_cached_file(const LinuxKernel& kernel, const MappedFileLayout& layout,
                          GuestVirtual inode, AddressRange offsets) {
  if (offsets.empty()) return {};
  const AddressRange indexes{offsets.start / kGuestPageSize,
                             ((offsets.end - 1) / kGuestPageSize) + 1};
  PagePlaces places = find_cached_pages(kernel, layout, inode, indexes);
  ByteBuffer pages(indexes.size() * kGuestPageSize);
  for (size_t page = 0; page < places.size(); ++page) {
    const MutableBytes into = MutableBytes(pages).subspan(page * kGuestPageSize, kGuestPageSize);
    if (places[page] && !kernel.memory->read(*places[page], into)) places[page].reset();
  }
  const PagePlaces places_now = find_cached_pages(kernel, layout, inode, indexes);

  FilePart part{.bytes = ByteBuffer(offsets.size())};
  const uint64_t lead = offsets.start % kGuestPageSize;
  for (size_t page = 0; page < places.size(); ++page) {
    if (!places[page] || places[page] != places_now[page]) continue;
    const AddressRange run{std::max(page * kGuestPageSize, lead) - lead,
                           std::min(((page + 1) * kGuestPageSize) - lead, offsets.size())};
    std::copy_n(&pages[run.start + lead], run.size(), &part.bytes[run.start]);
    extend_ranges(part.runs, run);
  }
  return part;
}

}  // namespace kvmprof::guest
