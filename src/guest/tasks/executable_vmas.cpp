#include "tasks/executable_vmas.h"

#include <algorithm>

namespace kvmprof::guest {
namespace {

constexpr uint64_t kVmExec = 4;
// Both are far more than the 2^31 areas that a process can have would need.
constexpr int kMaxRedBlackDepth = 64;
constexpr int kMaxMapleDepth = 16;

// A pointer to a maple node carries the node's type in its low byte.
constexpr uint64_t kMapleNodeSize = 256;
constexpr uint64_t kMapleLeaf = 1;
constexpr uint64_t kMapleBranch = 2;
constexpr uint64_t kMapleBranchWithGaps = 3;
constexpr uint64_t maple_type(uint64_t pointer) { return (pointer >> 3) & 0xf; }

}  // namespace

std::optional<AreaReader::Area> AreaReader::area_at(uint64_t address) {
  const GuestVirtual vma = layout_.areas.has_maple_tree() ? search_maple_tree(address).vma
                                                          : search_red_black_tree(address);
  const std::optional<Area> area = read_area(vma, address);
  return area && area->range.contains(address) ? area : std::nullopt;
}

std::optional<AreaReader::Area> AreaReader::area_from(uint64_t address) {
  if (!layout_.areas.has_maple_tree()) return read_area(search_red_black_tree(address), address);
  // The tree joins gaps that touch, so an area follows each but the last.
  Stretch stretch = search_maple_tree(address);
  if (stretch.vma == GuestVirtual() && stretch.last != UINT64_MAX) {
    stretch = search_maple_tree(stretch.last + 1);
  }
  return read_area(stretch.vma, address);
}

std::optional<ExecutableVma> AreaReader::code_of(const Area& area) {
  if (!area.is_code) return std::nullopt;
  if (area.file == GuestVirtual()) return ExecutableVma{.range = area.range};
  const std::optional<OpenFile> file = open_file(area.file);
  return file ? std::optional(ExecutableVma{area.range, area.file_offset, file}) : std::nullopt;
}

std::optional<OpenFile> AreaReader::open_file(GuestVirtual file) {
  const MappedFileLayout& layout = layout_.files;
  OpenFile found{.file = file,
                 .dentry = reader_.pointer(file + layout.file.path.offset, layout.path.dentry),
                 .inode = reader_.pointer(file, layout.file.inode)};
  found.size = reader_.value(found.inode, layout.inode.size);
  std::ranges::transform(layout.inode.stamps, found.stamps.begin(),
                         [&](KernelField stamp) { return reader_.value(found.inode, stamp); });
  return reader_.settle() ? std::optional(found) : std::nullopt;
}

// These kernels also keep a list, but a held vCPU cannot wait for a walk along that.
GuestVirtual AreaReader::search_red_black_tree(uint64_t address) {
  const auto& fields = layout_.areas.vma;
  GuestVirtual lowest;
  GuestVirtual node = reader_.pointer(space_.mm, layout_.areas.mm.tree);
  for (int depth = 0; node != GuestVirtual(); ++depth) {
    if (depth == kMaxRedBlackDepth) return {};
    const GuestVirtual vma = node - fields.node.offset;
    const bool ends_above = reader_.value(vma, fields.end) > address;
    if (ends_above && reader_.value(vma, fields.start) <= address) return vma;
    if (ends_above) lowest = vma;
    node = reader_.pointer(vma, ends_above ? fields.left : fields.right);
  }
  return lowest;
}

AreaReader::Stretch AreaReader::search_maple_tree(uint64_t address) {
  const AreaLayout& layout = layout_.areas;
  uint64_t entry = reader_.value(space_.mm, layout.mm.tree);
  uint64_t last = UINT64_MAX;
  for (int depth = 0; depth < kMaxMapleDepth; ++depth) {
    const uint64_t type = maple_type(entry);
    if (type != kMapleLeaf && type != kMapleBranch && type != kMapleBranchWithGaps) break;
    const auto [pivots, slots] = type == kMapleBranchWithGaps ? layout.gap_node : layout.plain_node;
    const GuestVirtual node(align_down(entry, kMapleNodeSize));
    const uint64_t count = std::min<uint64_t>(pivots.size, kMapleNodeSize) / reader_.word_size();
    // A pivot is the last address of its slot. The node's last slot may go without.
    uint64_t index = 0;
    for (; index < count; ++index) {
      const uint64_t pivot = reader_.word(node, pivots, index);
      if (pivot == 0 && index > 0) break;
      if (pivot < address) continue;
      last = std::min(last, pivot);
      break;
    }
    entry = reader_.word(node, slots, index);
    if (type == kMapleLeaf) return {GuestVirtual(entry), last};
  }
  return {};
}

std::optional<AreaReader::Area> AreaReader::read_area(GuestVirtual vma, uint64_t address) {
  const auto& fields = layout_.areas.vma;
  const Area area{.range = {reader_.value(vma, fields.start), reader_.value(vma, fields.end)},
                  .is_code = (reader_.value(vma, fields.flags) & kVmExec) != 0,
                  .file_offset = reader_.value(vma, fields.first_page) * kGuestPageSize,
                  .file = reader_.pointer(vma, fields.file)};
  const bool fits = reader_.pointer(vma, fields.mm) == space_.mm && !area.range.empty() &&
                    area.range.end > address;
  return reader_.settle() && fits ? std::optional(area) : std::nullopt;
}

}  // namespace kvmprof::guest
