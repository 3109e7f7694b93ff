#include "ram/layout/ram_blocks.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <map>

#include "kvmprof/base/bytes.h"

namespace kvmprof::kvm {
namespace {

constexpr uint64_t kHugePage = 2 * kMiB;
constexpr uint64_t kMallocArena = 64 * kMiB;
// Nearly every guest has a multiple of this, and nearly nothing else in a VMM is as large.
constexpr uint64_t kRoundSize = 64 * kMiB;
// Linux on x86-64 brings plugged memory online in steps of this size.
constexpr uint64_t kMemorySection = 128 * kMiB;
constexpr size_t kMaxPieces = 64;

bool is_anonymous(const ProcessMapping& mapping) {
  return mapping.inode == 0 && (mapping.path.empty() || mapping.path.starts_with("[anon:"));
}

bool may_be_ram(const ProcessMapping& mapping) {
  if (!mapping.readable || !mapping.writable) return false;
  return is_anonymous(mapping) || (mapping.inode != 0 && !is_device_memory(mapping));
}

bool follows_in_same_object(const ProcessMapping& before, const ProcessMapping& after) {
  return before.range.end == after.range.start && before.inode == after.inode &&
         before.path == after.path;
}

bool continues(const ProcessMapping& before, const ProcessMapping& after) {
  return may_be_ram(before) && follows_in_same_object(before, after) &&
         (is_anonymous(after) || after.offset == before.offset + before.range.size());
}

// glibc reserves an aligned arena for a thread and makes its start writable. That part has the
// flags of RAM that was mapped without reserve, so the kernel merges the two.
uint64_t end_before_arena(AddressRange mapping, AddressRange reserve) {
  const uint64_t arena = reserve.end - kMallocArena;
  return reserve.end % kMallocArena == 0 && mapping.contains(arena) ? arena : mapping.end;
}

// The places for `size` bytes in a mapping that the kernel merged with a neighbour.
void add_merged(Range<VmmAddress> mapping, uint64_t size, bool guarded,
                std::vector<RamBlock>& blocks) {
  const Range first{mapping.start, mapping.start + size};
  const Range last{mapping.end - size, mapping.end};
  const bool first_is_aligned = first.start.value % kHugePage == 0;
  const bool last_is_aligned = last.start.value % kHugePage == 0;
  if (last_is_aligned && (guarded || !first_is_aligned)) {
    blocks.push_back({last, {}, true});
  } else if (first_is_aligned && !last_is_aligned) {
    blocks.push_back({first, {}, true});
  } else {
    blocks.push_back({last, {first.end, mapping.end}, true});
    blocks.push_back({first, {mapping.start, last.start}, true});
  }
}

void add_lone_mapping(Range<VmmAddress> mapping, bool guarded, std::vector<RamBlock>& blocks) {
  const uint64_t size = mapping.size();
  if (size % kMiB == 0 || std::has_single_bit(size)) blocks.push_back({mapping, {}});
  const uint64_t round = size >= kRoundSize ? align_down(size, kRoundSize) : std::bit_floor(size);
  if (round != size) add_merged(mapping, round, guarded, blocks);
}

// Joins mappings of odd sizes that add up to a round one.
void add_joined(std::span<const VmmAddress> edges, std::vector<RamBlock>& blocks) {
  for (size_t end = 1; end < std::min(edges.size(), kMaxPieces); ++end) {
    if ((edges[end] - edges[end - 1]) % kRoundSize == 0) return;
    if ((edges[end] - edges[0]) % kRoundSize == 0)
      return blocks.push_back({{edges[0], edges[end]}, {}});
  }
}

std::vector<RamBlock> by_falling_address(std::vector<RamBlock> blocks) {
  std::ranges::stable_sort(blocks, std::greater(), [](const RamBlock& b) { return b.range.start; });
  return blocks;
}

}  // namespace

bool is_device_memory(const ProcessMapping& mapping) {
  const std::string& path = mapping.path;
  return path.starts_with("anon_inode:") || path.starts_with("/dev/vfio/") ||
         path.starts_with("/sys/");
}

RamBlockFinder::RamBlockFinder(std::span<const ProcessMapping> maps) : maps_(maps) {
  for (size_t i = 0; i < maps.size(); ++i) {
    const ProcessMapping& mapping = maps[i];
    if (!may_be_ram(mapping)) continue;
    uint64_t end = mapping.range.end;
    const bool guarded =
        i + 1 < maps.size() && maps[i + 1].range.start == end && !maps[i + 1].readable;
    if (guarded && is_anonymous(mapping)) end = end_before_arena(mapping.range, maps[i + 1].range);
    if (end == mapping.range.start) continue;

    if (i == 0 || !continues(maps[i - 1], mapping)) {
      runs_.push_back({{VmmAddress(mapping.range.start)}, is_anonymous(mapping)});
    }
    runs_.back().edges.emplace_back(end);
    runs_.back().guarded = guarded;
  }
}

std::vector<RamBlock> RamBlockFinder::of_size(uint64_t size) const {
  std::vector<RamBlock> exact;
  std::vector<RamBlock> merged;
  for (const Run& run : runs_) {
    for (auto end = run.edges.begin() + 1; end != run.edges.end(); ++end) {
      const Range mapping{end[-1], *end};
      const bool is_last = end + 1 == run.edges.end();
      if (mapping.size() == size) {
        exact.push_back({mapping, {}});
      } else if (mapping.size() > size && mapping.size() - size < kRoundSize && run.anonymous) {
        add_merged(mapping, size, is_last && run.guarded, merged);
      } else if (std::binary_search(run.edges.begin(), end, *end - size)) {
        // A thread's stack before the block may be as large as the block's last piece.
        if (is_last || !run.guarded) exact.push_back({{*end - size, *end}, {}});
      }
    }
  }
  return by_falling_address(exact.empty() ? merged : exact);
}

std::vector<RamBlock> RamBlockFinder::of_any_size() const {
  std::vector<RamBlock> blocks;
  for (const Run& run : runs_) {
    if (!run.anonymous) {
      blocks.push_back({run.whole(), {}});
      continue;
    }
    for (std::span edges = run.edges; edges.size() > 1; edges = edges.subspan(1)) {
      add_lone_mapping({edges[0], edges[1]}, edges.size() == 2 && run.guarded, blocks);
      add_joined(edges, blocks);
    }
  }
  return by_falling_address(blocks);
}

std::vector<std::vector<RamBlock>> RamBlockFinder::parts_of_files() const {
  std::map<uint64_t, std::map<uint64_t, AddressRange>> by_inode_and_offset;
  for (const ProcessMapping& mapping : maps_) {
    if (may_be_ram(mapping) && mapping.shared)
      by_inode_and_offset[mapping.inode][mapping.offset] = mapping.range;
  }
  std::vector<std::vector<RamBlock>> files;
  for (const auto& [inode, by_offset] : by_inode_and_offset) {
    std::vector<RamBlock> parts;
    uint64_t size = 0;
    for (const auto& [offset, range] : by_offset) {
      if (offset != size) break;
      parts.push_back({{VmmAddress(range.start), VmmAddress(range.end)}, {}});
      size += range.size();
    }
    if (parts.size() > 1 && parts.size() <= kMaxPieces) files.push_back(std::move(parts));
  }
  return files;
}

std::vector<RamBlock> RamBlockFinder::like_dimms() const {
  std::vector<RamBlock> blocks;
  for (const Run& run : runs_) {
    // A thread's stack before the block has a guard page at its other end.
    const Range last{run.anonymous ? run.edges.end()[-2] : run.edges.front(), run.edges.back()};
    if (run.guarded && last.size() % kMemorySection == 0) blocks.push_back({last, {}});
  }
  return by_falling_address(blocks);
}

Range<VmmAddress> image_around(std::span<const ProcessMapping> maps, VmmAddress address) {
  auto first = std::ranges::find_if(maps, [&](auto& m) { return m.range.contains(address.value); });
  if (first == maps.end() || (first->inode == 0 && !is_anonymous(*first))) return {};
  const auto is_bss = [&](auto mapping) {
    return mapping != maps.begin() && mapping != maps.end() && is_anonymous(*mapping) &&
           mapping[-1].inode != 0 && mapping[-1].range.end == mapping->range.start;
  };
  if (is_bss(first)) --first;
  auto end = first + 1;
  if (first->inode != 0) {
    while (first != maps.begin() && follows_in_same_object(first[-1], *first)) --first;
    while (end != maps.end() && follows_in_same_object(end[-1], *end)) ++end;
    if (is_bss(end)) ++end;
  }
  return {VmmAddress(first->range.start), VmmAddress(end[-1].range.end)};
}

}  // namespace kvmprof::kvm
