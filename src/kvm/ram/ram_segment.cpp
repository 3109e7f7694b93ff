#include "ram/ram_segment.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "kvmprof/base/ranges.h"
#include "kvmprof/guest/x86/mmu/paging.h"

namespace kvmprof::kvm {
namespace {

constexpr uint64_t kPagesPerWord = 64;
constexpr uint64_t kPresentOrSwapped = uint64_t{3} << 62;  // in an entry of pagemap

// Opens the file anew, so that seeking does not move the VMM's own descriptor.
UniqueFd open_backing_file(int pid, const ProcessMapping& mapping) {
  const auto [start, end] = mapping.range;
  UniqueFd file = open_regular_file(fmt::format("/proc/{}/map_files/{:x}-{:x}", pid, start, end));
  if (file) return file;
  // map_files takes root. The VMM's owner can go by the VMM's descriptors.
  for (const int fd : list_numbered_entries(fmt::format("/proc/{}/fd", pid))) {
    const std::string link = fmt::format("/proc/{}/fd/{}", pid, fd);
    struct stat status{};
    if (read_link(link) == mapping.path && stat(link.c_str(), &status) == 0 &&
        status.st_ino == mapping.inode) {
      return open_regular_file(link);
    }
  }
  return file;
}

// hugetlbfs and some others call a whole file data, however little of it there is.
bool tells_holes(int fd) {
  constexpr off_t kStatBlock = 512;
  struct stat status{};
  return fstat(fd, &status) == 0 && (status.st_blocks * kStatBlock >= status.st_size ||
                                     lseek(fd, 0, SEEK_HOLE) < status.st_size);
}

}  // namespace

RamSegment::RamSegment(int pid, std::shared_ptr<const UniqueFd> pagemap,
                       const ProcessMapping& mapping, Range<VmmAddress> range)
    : pagemap_(std::move(pagemap)),
      range_(range),
      anonymous_(mapping.inode == 0),
      file_(anonymous_ ? UniqueFd() : open_backing_file(pid, mapping)),
      file_offset_(mapping.offset + (range.start.value - mapping.range.start)),
      resident_(align_up(page_count(), kPagesPerWord) / kPagesPerWord) {}

uint64_t RamSegment::page_count() const {
  return align_up(range_.size(), guest::kGuestPageSize) / guest::kGuestPageSize;
}

bool RamSegment::was_resident(uint64_t page) const {
  return (resident_[page / kPagesPerWord].load(std::memory_order_relaxed) >>
              (page % kPagesPerWord) &
          1) != 0;
}

// `entries` is room to work in, and says how many pages. Both are in whole words.
void RamSegment::refresh(uint64_t first_page, std::span<uint64_t> entries) const {
  entries =
      entries.first(std::min(entries.size(), (resident_.size() * kPagesPerWord) - first_page));
  const uint64_t position =
      ((range_.start.value / guest::kGuestPageSize) + first_page) * sizeof(uint64_t);
  if (read_fully_at(pagemap_->get(), std::as_writable_bytes(entries), position) !=
      entries.size_bytes()) {
    std::ranges::fill(entries, 0);
  }
  for (uint64_t page = 0; page < entries.size(); page += kPagesPerWord) {
    uint64_t word = 0;
    for (uint64_t bit = 0; bit < kPagesPerWord; ++bit) {
      word |= static_cast<uint64_t>((entries[page + bit] & kPresentOrSwapped) != 0) << bit;
    }
    resident_[(first_page + page) / kPagesPerWord].store(word, std::memory_order_relaxed);
  }
}

bool RamSegment::is_resident(uint64_t offset) const {
  const uint64_t page = offset / guest::kGuestPageSize;
  if (was_resident(page)) return true;
  std::array<uint64_t, 512> entries{};
  refresh(align_down(page, entries.size()), entries);
  return was_resident(page);
}

bool RamSegment::read_absent(uint64_t offset, MutableBytes into) const {
  if (!anonymous_) return read_fully_at(file_.get(), into, file_offset_ + offset) == into.size();
  std::ranges::fill(into, std::byte{});
  return true;
}

std::vector<AddressRange> RamSegment::touched() const {
  std::vector<uint64_t> entries(size_t{1} << 15);
  for (uint64_t page = 0; page < page_count(); page += entries.size()) refresh(page, entries);

  std::vector<AddressRange> ranges;
  for (uint64_t page = 0; page < page_count(); ++page) {
    if (was_resident(page))
      extend_ranges(ranges, range_of(page * guest::kGuestPageSize, guest::kGuestPageSize));
  }
  if (file_ && tells_holes(file_.get())) add_file_data(ranges);
  return united(std::move(ranges));
}

// A page that was swapped out, or that another process filled, is in the file alone.
void RamSegment::add_file_data(std::vector<AddressRange>& ranges) const {
  const AddressRange mapped = range_of(file_offset_, range_.size());
  for (uint64_t position = mapped.start; position < mapped.end;) {
    const off_t start = lseek(file_.get(), static_cast<off_t>(position), SEEK_DATA);
    const off_t end = start < 0 ? start : lseek(file_.get(), start, SEEK_HOLE);
    if (end <= start) return;
    position = align_up(static_cast<uint64_t>(end), guest::kGuestPageSize);
    const AddressRange data = intersection(
        mapped, {align_down(static_cast<uint64_t>(start), guest::kGuestPageSize), position});
    ranges.push_back({data.start - mapped.start, data.end - mapped.start});
  }
}

}  // namespace kvmprof::kvm
