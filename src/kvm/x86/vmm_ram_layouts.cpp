#include "x86/vmm_ram_layouts.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "kvmprof/base/bytes.h"

#include "ram/ram_blocks.h"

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
constexpr uint64_t kMaxKeptByFirmware = 96 * kMiB;
constexpr size_t kMaxOrders = 24;
constexpr size_t kMaxLayouts = 1024;

// Blocks in the order of their guest addresses.
using Chain = std::vector<RamBlock>;

RamLayout lay_out(const Chain& chain, uint64_t split) {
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
      const GuestPhysical guest =
          placed < split ? GuestPhysical(placed) : kAboveHole + (placed - split);
      layout.memslots.push_back({{guest, guest + (end - at)}, at, doubtful.contains(at)});
      placed += end - at;
      at = end;
    }
  }
  return layout;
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
  return std::min(b.start - a.end, a.start - b.end) <= kMaxGapBetweenParts;
}

class LayoutCandidates {
 public:
  LayoutCandidates(std::span<const ProcessMapping> maps, const StatedRam& stated, uint64_t smallest)
      : finder_(maps), stated_(stated), smallest_(smallest) {}

  std::vector<RamLayout> list() && {
    if (!stated_.blocks.empty()) add_stated();
    if (layouts_.empty()) add_guessed();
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
    RamLayout layout = lay_out(chain, std::min(split, kAboveHole.value));
    if (layout.size() < smallest_ || layouts_.size() == kMaxLayouts) return;
    if (std::ranges::find(layouts_, layout) == layouts_.end())
      layouts_.push_back(std::move(layout));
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
  Range high{kAboveHole, kAboveHole};
  for (const Range<GuestPhysical> range : seen) {
    (range.start < kAboveHole ? low : high).end = range.end;
  }
  low.end = std::min(low.end, kAboveHole);

  const uint64_t split = layout.within(std::array{Range{GuestPhysical(), kAboveHole}}).size();
  const bool same_split =
      low.end.value <= align_up(split, 2 * kMiB) && split <= low.end.value + kMaxKeptByFirmware;
  return same_split ? layout.within(std::array{low, high}) : layout.within(std::array{low});
}

RamLayout part_below_any_hole(const RamLayout& layout, const StatedRam& stated) {
  uint64_t lowest = std::ranges::min(kSplits);
  if (stated.below_4g != 0) lowest = std::min(lowest, stated.below_4g);
  return layout.within(std::array{Range{GuestPhysical(), GuestPhysical(lowest)}});
}

}  // namespace kvmprof::kvm
