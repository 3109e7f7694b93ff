#include "x86/vmm_ram_layouts.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "kvmprof/base/bytes.h"
#include "kvmprof/base/ranges.h"

#include "ram/layout/ram_blocks.h"

namespace kvmprof::kvm {
namespace {

// QEMU cuts one block in two: q35 at 2 GiB, pc and microvm at 3 GiB, and old machine types where
// the hole itself starts.
constexpr std::array kSplits{2 * kGiB, 3 * kGiB, 3328 * kMiB, 3584 * kMiB, 2816 * kMiB};
// Cloud Hypervisor and Firecracker map the two parts one after the other.
constexpr std::array kLowBlockSizes{3 * kGiB, 3328 * kMiB};
constexpr uint64_t kMaxGapBetweenParts = 4 * kMiB;
// More than a thread's stack, which might otherwise pass for the part above the hole.
constexpr uint64_t kSmallestHighBlock = 16 * kMiB;
// Less than the distance between two splits. OVMF's share grows with the vCPUs and the RAM.
constexpr uint64_t kMaxKeptByFirmware = 240 * kMiB;
// QEMU puts what does not fit below the hole here if an AMD guest could ever reach the addresses
// just below, which belong to HyperTransport.
constexpr GuestPhysical kAboveHyperTransport{uint64_t{1} << 40};
constexpr size_t kMaxOrders = 24;
constexpr size_t kMaxLayouts = 1024;

// Blocks in the order of their guest addresses.
using Chain = std::vector<RamBlock>;

RamLayout lay_out(const Chain& chain, uint64_t split, GuestPhysical high) {
  RamLayout layout;
  uint64_t placed = 0;
  for (const RamBlock& block : chain) {
    const Range range = block.range;
    const Range doubtful = block.doubtful;
    for (VmmAddress at = range.start; at < range.end;) {
      VmmAddress end = range.end;
      if (placed < split) end = std::min(end, at + (split - placed));
      for (const VmmAddress edge : {doubtful.start, doubtful.end}) {
        if (edge > at) end = std::min(end, edge);
      }
      const GuestPhysical guest = placed < split ? GuestPhysical(placed) : high + (placed - split);
      layout.memslots.push_back({{guest, guest + (end - at)}, at, doubtful.contains(at)});
      placed += end - at;
      at = end;
    }
  }
  return layout;
}

bool uses(const RamLayout& layout, const RamBlock& block) {
  return std::ranges::any_of(layout.memslots, [&](const Memslot& memslot) {
    return memslot.in_vmm().overlaps(block.range);
  });
}

// QEMU gives a memory device the first free place after the gigabyte in which the RAM ends.
void plug(RamLayout& layout, const RamBlock& block, GuestPhysical start) {
  const auto size = block.range.size();
  for (const Memslot& memslot : layout.memslots) {
    if (memslot.guest.overlaps({start, start + size})) start = memslot.guest.end;
  }
  layout.memslots.push_back({{start, start + size}, block.range.start});
  std::ranges::sort(layout.memslots, {},
                    [](const Memslot& memslot) { return memslot.guest.start; });
}

// The ways to give each size a block of its own. The first takes them in the order of their making.
std::vector<Chain> chains_of(const RamBlockFinder& finder, std::span<const uint64_t> sizes) {
  std::vector<Chain> chains(1);
  for (const uint64_t size : sizes) {
    const std::vector<RamBlock> blocks = finder.of_size(size);
    std::vector<Chain> longer;
    for (const Chain& chain : chains) {
      for (const RamBlock& block : blocks) {
        const auto overlaps = [&](const RamBlock& taken) {
          return taken.range.overlaps(block.range);
        };
        if (longer.size() == kMaxOrders || std::ranges::any_of(chain, overlaps)) continue;
        longer.push_back(chain);
        longer.back().push_back(block);
      }
    }
    chains = std::move(longer);
  }
  return chains;
}

bool are_neighbours(Range<VmmAddress> a, Range<VmmAddress> b) {
  // kvmtool maps the hole too, and takes the rights to it away.
  return std::min(b.start - a.end, a.start - b.end) <= kMaxGapBetweenParts ||
         b.start - a.start == kAboveHole.value;
}

class LayoutCandidates {
 public:
  LayoutCandidates(std::span<const ProcessMapping> maps, const StatedRam& stated, uint64_t smallest)
      : finder_(maps), stated_(stated), smallest_(smallest) {}

  std::vector<RamLayout> list() && {
    if (!stated_.blocks.empty()) add_stated();
    if (layouts_.empty()) add_guessed();
    add_parts_of_files();
    return std::move(layouts_);
  }

 private:
  void add_stated() {
    for (const Chain& chain : chains_of(finder_, stated_.blocks)) add_each_split(chain);
    if (!layouts_.empty()) return;
    const uint64_t total = std::reduce(stated_.blocks.begin(), stated_.blocks.end());
    for (const uint64_t low : kLowBlockSizes) {
      if (low >= total) continue;
      for (const Chain& chain : chains_of(finder_, std::array{low, total - low})) add(chain, low);
    }
  }

  void add_guessed() {
    const std::vector<RamBlock> blocks = finder_.of_any_size();
    for (const RamBlock& block : blocks) {
      add_each_split({block});
      if (std::ranges::count(kLowBlockSizes, block.range.size()) == 0) continue;
      for (const RamBlock& high : blocks) {
        if (!high.shares_mapping && high.range.size() >= kSmallestHighBlock &&
            are_neighbours(block.range, high.range)) {
          add({block, high}, block.range.size());
        }
      }
    }
  }

  // crosvm maps each range of guest addresses by itself, all from one file.
  void add_parts_of_files() {
    for (const Chain& chain : finder_.parts_of_files()) {
      uint64_t split = 0;
      for (const RamBlock& part : chain) {
        split += part.range.size();
        if (split >= kGiB || &part == &chain.back()) add(chain, split);
      }
    }
  }

  void add_each_split(const Chain& chain) {
    if (stated_.below_4g != 0) add(chain, stated_.below_4g);
    for (const uint64_t split : kSplits) {
      if (stated_.below_4g == 0 || split < stated_.below_4g) add(chain, split);
    }
    if (chain.size() == 1) add_merged_parts(chain.front());
  }

  // The part that was mapped second lies lower, and the kernel may have merged the two.
  void add_merged_parts(const RamBlock& block) {
    for (const uint64_t low : kLowBlockSizes) {
      if (low >= block.range.size()) continue;
      const VmmAddress seam = block.range.end - low;
      add({{{seam, block.range.end}, block.doubtful}, {{block.range.start, seam}, block.doubtful}},
          low);
    }
  }

  void add(const Chain& chain, uint64_t split) {
    for (const GuestPhysical high : {kAboveHole, kAboveHyperTransport}) {
      RamLayout layout = lay_out(chain, std::min(split, kAboveHole.value), high);
      if (layout.size() < smallest_ || layouts_.size() == kMaxLayouts) return;
      if (stated_.may_grow) plug_devices(layout, high);
      if (std::ranges::find(layouts_, layout) == layouts_.end())
        layouts_.push_back(std::move(layout));
      if (!stated_.is_qemu) return;
    }
  }

  // Equal blocks are taken in the order of their making: first for the devices on the command line,
  // and the rest for those that were plugged in since.
  void plug_devices(RamLayout& layout, GuestPhysical high) const {
    const GuestPhysical first =
        std::max(high, GuestPhysical(align_up(layout.memslots.back().guest.end.value, kGiB)));
    for (const auto& [size, address] : stated_.devices) {
      const Chain blocks = finder_.of_size(size);
      const auto block = std::ranges::find_if(blocks, [&](const RamBlock& each) {
        return !each.shares_mapping && !uses(layout, each);
      });
      // Without this one, the places of all that follow are unknown.
      if (block == blocks.end()) return;
      plug(layout, *block, address != 0 ? GuestPhysical(address) : first);
    }
    for (const RamBlock& block : finder_.like_dimms()) {
      if (!uses(layout, block)) plug(layout, block, first);
    }
  }

  RamBlockFinder finder_;
  const StatedRam& stated_;
  uint64_t smallest_;
  std::vector<RamLayout> layouts_;
};

}  // namespace

std::vector<RamLayout> candidate_layouts(std::span<const ProcessMapping> maps,
                                         const StatedRam& stated, uint64_t smallest) {
  return LayoutCandidates(maps, stated, smallest).list();
}

RamLayout confirmed_part(const RamLayout& layout, std::span<const Range<GuestPhysical>> seen) {
  Range<GuestPhysical> low;
  std::vector<Range<GuestPhysical>> kept{low};
  for (const Range<GuestPhysical> range : seen) {
    if (range.start < kAboveHole) low.end = range.end;
    extend_ranges(kept, {std::max(range.start, kAboveHole), range.end});
  }
  low.end = std::min(low.end, kAboveHole);
  kept.front() = low;

  const uint64_t split = layout.within(std::array{Range{GuestPhysical(), kAboveHole}}).size();
  const bool same_split =
      low.end.value <= align_up(split, 2 * kMiB) && split <= low.end.value + kMaxKeptByFirmware;
  return same_split ? layout.within(kept) : layout.within(std::array{low});
}

RamLayout part_below_any_hole(const RamLayout& layout, const StatedRam& stated) {
  uint64_t lowest = std::ranges::min(kSplits);
  if (stated.below_4g != 0) lowest = std::min(lowest, stated.below_4g);
  return layout.within(std::array{Range{GuestPhysical(), GuestPhysical(lowest)}});
}

}  // namespace kvmprof::kvm
