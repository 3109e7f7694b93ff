#include "ram/ram_segment.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <string>
#include <utility>

#include <fmt/core.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/ranges.h"
#include "kvmprof/guest/x86/mmu/paging.h"

namespace kvmprof::kvm {
namespace {

using guest::kGuestPageSize;

// In an entry of pagemap.
constexpr uint64_t kPagePresent = uint64_t{1} << 63;
constexpr uint64_t kPageSwapped = uint64_t{1} << 62;
constexpr uint64_t kPageExclusive = uint64_t{1} << 56;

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

}  // namespace

RamSegment::RamSegment(std::shared_ptr<const VmmFiles> files, const ProcessMapping& mapping,
                       Range<VmmAddress> range, bool ksm_runs)
    : files_(std::move(files)),
      range_(range),
      anonymous_(mapping.inode == 0),
      shared_(mapping.shared),
      ksm_runs_(ksm_runs),
      file_(anonymous_ ? UniqueFd() : open_backing_file(files_->pid, mapping)),
      file_offset_(mapping.offset + (range.start.value - mapping.range.start)),
      pages_(-1, align_up(range.size(), kGuestPageSize) / kGuestPageSize, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE) {
  if (!pages_) fail_errno("cannot keep track of {} bytes of RAM", range.size());
}

// Gives the part of `room` that lies within the segment.
std::span<uint64_t> RamSegment::read_pagemap(uint64_t first_page, std::span<uint64_t> room) const {
  const std::span entries = room.first(std::min(room.size(), pages_.bytes().size() - first_page));
  const uint64_t position = ((range_.start.value / kGuestPageSize) + first_page) * sizeof(uint64_t);
  if (read_fully_at(files_->pagemap.get(), std::as_writable_bytes(entries), position) !=
      entries.size_bytes()) {
    std::ranges::fill(entries, 0);
  }
  return entries;
}

RamSegment::Page RamSegment::page_at(uint64_t offset) const {
  const auto known = [this](uint64_t page) { return std::atomic_ref(pages_.bytes()[page]); };
  const uint64_t wanted = offset / kGuestPageSize;
  if (static_cast<Page>(known(wanted).load(std::memory_order_relaxed)) == Page::Absent) {
    std::array<uint64_t, 512> room{};
    uint64_t page = align_down(wanted, room.size());
    for (const uint64_t entry : read_pagemap(page, room)) {
      const bool may_pin = shared_ || (!ksm_runs_ && (entry & kPageExclusive) != 0);
      const Page kind = (entry & (kPagePresent | kPageSwapped)) == 0 ? Page::Absent
                        : may_pin                                    ? Page::Pinnable
                                                                     : Page::Delicate;
      known(page++).store(static_cast<std::byte>(kind), std::memory_order_relaxed);
    }
  }
  return static_cast<Page>(known(wanted).load(std::memory_order_relaxed));
}

bool RamSegment::read_gently(uint64_t offset, MutableBytes into) const {
  return read_fully_at(files_->memory.get(), into, range_.start.value + offset) == into.size();
}

bool RamSegment::read_absent(uint64_t offset, MutableBytes into) const {
  if (!anonymous_) return read_fully_at(file_.get(), into, file_offset_ + offset) == into.size();
  std::ranges::fill(into, std::byte{});
  return true;
}

std::vector<AddressRange> RamSegment::pages_with(uint64_t bits, AddressRange offsets) const {
  constexpr uint64_t kPagesAtOnce = 1 << 15;
  const uint64_t end = align_up(offsets.end, kGuestPageSize) / kGuestPageSize;
  std::vector<AddressRange> ranges;
  std::vector<uint64_t> room;
  for (uint64_t page = offsets.start / kGuestPageSize; page < end;) {
    room.resize(std::min(end - page, kPagesAtOnce));
    for (const uint64_t entry : read_pagemap(page, room)) {
      const AddressRange whole = range_of(page++ * kGuestPageSize, kGuestPageSize);
      if ((entry & bits) != 0) extend_ranges(ranges, intersection(whole, offsets));
    }
  }
  return ranges;
}

std::vector<AddressRange> RamSegment::resident(AddressRange offsets) const {
  return pages_with(kPagePresent, offsets);
}

std::vector<AddressRange> RamSegment::touched(AddressRange offsets) const {
  // A shared page that was swapped out, or that another process filled, is in the file alone.
  return file_ ? std::vector{offsets} : pages_with(kPagePresent | kPageSwapped, offsets);
}

}  // namespace kvmprof::kvm
