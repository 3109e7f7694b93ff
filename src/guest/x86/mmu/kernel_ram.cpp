#include "kvmprof/guest/x86/mmu/kernel_ram.h"

#include <utility>

#include "kvmprof/base/ranges.h"

#include "x86/mmu/page_format.h"

namespace kvmprof::guest {
namespace {

using RamRanges = std::vector<Range<GuestPhysical>>;
using PageTable = std::array<uint64_t, 512>;

constexpr unsigned kDirectoryLevel = 2;
constexpr unsigned kGigabyteLevel = 3;

// The direct map is the lowest thing in the kernel's half, and starts at a whole gigabyte. The
// reader goes down to steps of 2 MiB, which takes one table for each gigabyte of RAM.
class DirectMapReader {
 public:
  DirectMapReader(const LinuxKernel& kernel, GuestPhysical limit)
      : kernel_(kernel), format_(PageFormat::of(kernel.tables.format)), limit_(limit) {}

  RamRanges read() && {
    read_table(kernel_.tables.root, format_.levels, 0);
    return std::move(ranges_);
  }

 private:
  // Virtual addresses go without their sign extension.
  void read_table(GuestPhysical address, unsigned level, uint64_t start) {  // NOLINT(*-recursion)
    PageTable table{};
    if (!kernel_.memory->read(address, mutable_bytes_of(table))) return;
    const size_t first = level == format_.levels ? table.size() / 2 : 0;
    for (size_t index = first; index < table.size(); ++index) {
      const uint64_t entry = table[index];
      const uint64_t mapped = start + (uint64_t{index} << format_.shift(level));
      if (base_ && GuestPhysical(mapped - *base_) >= limit_) return;
      if ((entry & kEntryPresent) == 0) continue;
      if (!base_ && level == kGigabyteLevel) base_ = mapped;
      if (level == kDirectoryLevel || format_.maps_page(entry, level)) {
        add(entry, level, GuestPhysical(mapped - base_.value_or(0)));
        continue;
      }
      read_table(GuestPhysical(entry & kEntryAddress), level - 1, mapped);
      if (!base_) return;
    }
  }

  void add(uint64_t entry, unsigned level, GuestPhysical expected) {
    const uint64_t size = uint64_t{1} << format_.shift(level);
    if (!format_.maps_page(entry, level) ||
        align_down(entry & kEntryAddress, size) == expected.value) {
      extend_ranges(ranges_, {expected, expected + size});
    }
  }

  const LinuxKernel& kernel_;
  PageFormat format_;
  GuestPhysical limit_;
  std::optional<uint64_t> base_;
  RamRanges ranges_;
};

RamRanges read_e820(const LinuxKernel& kernel) {
  constexpr uint32_t kMaxEntries = 1024;
  constexpr size_t kEntrySize = 20;
  constexpr uint32_t kUsable = 1;
  const auto pointer = kernel.address_of("e820_table");
  if (!pointer) return {};
  const GuestVirtual table(kernel.read_word(*pointer).value_or(0));
  uint32_t count = 0;
  if (!kernel.read(table, mutable_bytes_of(count)) || count > kMaxEntries) return {};
  ByteBuffer entries(count * kEntrySize);
  if (!kernel.read(table + sizeof count, entries)) return {};

  RamRanges ranges;
  for (ByteReader reader(entries); !reader.at_end();) {
    const uint64_t address = reader.u64();
    const auto [start, end] = range_of(address, reader.u64());
    if (reader.u32() != kUsable) continue;
    ranges.push_back({GuestPhysical(start), GuestPhysical(align_down(end, kGuestPageSize))});
  }
  return united(std::move(ranges));
}

}  // namespace

RamRanges ram_seen_by(const LinuxKernel& kernel, GuestPhysical limit) {
  if (kernel.word_size == 4) return read_e820(kernel);
  return DirectMapReader(kernel, limit).read();
}

// A node's description starts with its first zone, which soon points back to it.
size_t count_nodes_in_place(const LinuxKernel& kernel) {
  constexpr size_t kMaxNodes = 64;
  const auto nodes = kernel.address_of("node_data");
  size_t count = 0;
  for (size_t node = 0; nodes && node < kMaxNodes; ++node) {
    const uint64_t address = kernel.read_word(*nodes + (node * kernel.word_size)).value_or(0);
    std::array<std::byte, 256> start{};
    if (address == 0 || !kernel.read(GuestVirtual(address), start)) continue;
    ByteReader reader(start);
    bool points_back = false;
    while (!points_back && !reader.at_end()) points_back = reader.word(kernel.word_size) == address;
    if (points_back) ++count;
  }
  return count;
}

}  // namespace kvmprof::guest
