#include "tasks/executable_vmas.h"

#include "kvmprof/base/interner.h"

namespace kvmprof::guest {
namespace {

constexpr uint64_t kVmExec = 4;
// These depths are far more than the 2^31 VMAs that a process can have would need.
constexpr int kMaxRedBlackDepth = 64;
constexpr int kMaxMapleDepth = 16;

// A pointer to a maple node carries the node's type in its low byte.
constexpr uint64_t kMapleNodeSize = 256;
constexpr uint64_t kMapleLeaf = 1;
constexpr uint64_t kMapleBranch = 2;
constexpr uint64_t kMapleBranchWithGaps = 3;
constexpr uint64_t maple_type(uint64_t pointer) { return (pointer >> 3) & 0xf; }

void read_inode(StructReader& reader, const MappedFileLayout& layout, OpenFile& file) {
  file.size = reader.value(file.inode, layout.inode.size);
  std::ranges::transform(layout.inode.stamps, file.stamps.begin(),
                         [&](KernelField stamp) { return reader.value(file.inode, stamp); });
}

}  // namespace

bool OpenFile::still_has_its_inode(StructReader& reader, const MappedFileLayout& layout) const {
  OpenFile now = *this;
  read_inode(reader, layout, now);
  return reader.take_ok() && now == *this;
}

uint64_t GuestMm::file_number_of(const ExecutableVma& vma) const {
  if (!vma.file) return vma.range.start == vdso ? hash_of(vdso_image.value) | 1 : 0;
  const auto& stamps = vma.file->stamps;
  return hash_of(vma.file->inode.value, vma.file->size, stamps[0], stamps[1], stamps[2],
                 stamps[3]) |
         1;
}

std::optional<VmaReader::Vma> VmaReader::vma_at(uint64_t address) {
  const GuestVirtual object = layout_.vmas.has_maple_tree() ? search_maple_tree(address).vma
                                                            : search_red_black_tree(address);
  const std::optional<Vma> vma = read_vma(object, address);
  return vma && vma->range.contains(address) ? vma : std::nullopt;
}

std::optional<VmaReader::Vma> VmaReader::vma_from(uint64_t address) {
  if (!layout_.vmas.has_maple_tree()) return read_vma(search_red_black_tree(address), address);
  // The tree joins gaps that touch, so a VMA follows each but the last.
  Stretch stretch = search_maple_tree(address);
  if (stretch.vma == GuestVirtual() && stretch.last != UINT64_MAX) {
    stretch = search_maple_tree(stretch.last + 1);
  }
  return read_vma(stretch.vma, address);
}

std::optional<ExecutableVma> VmaReader::code_of(const Vma& vma) {
  if (!vma.is_code) return std::nullopt;
  if (vma.file == GuestVirtual()) return ExecutableVma{.range = vma.range};
  const std::optional<OpenFile> file = open_file(vma.file);
  return file ? std::optional(ExecutableVma{vma.range, vma.file_offset, file}) : std::nullopt;
}

std::optional<OpenFile> VmaReader::open_file(GuestVirtual file) {
  const MappedFileLayout& layout = layout_.files;
  OpenFile found{.file = file,
                 .dentry = reader_.pointer(file + layout.file.path.offset, layout.path.dentry),
                 .inode = reader_.pointer(file, layout.file.inode)};
  read_inode(reader_, layout, found);
  return reader_.take_ok() ? std::optional(found) : std::nullopt;
}

// Kernels with this tree also keep a list of VMAs, but a held vCPU cannot wait for a walk along it.
GuestVirtual VmaReader::search_red_black_tree(uint64_t address) {
  const auto& fields = layout_.vmas.vma;
  GuestVirtual lowest;
  GuestVirtual node = reader_.pointer(mm_.address, layout_.vmas.mm.tree);
  for (int depth = 0; node != GuestVirtual(); ++depth) {
    if (depth == kMaxRedBlackDepth) return {};
    const GuestVirtual object = node - fields.node.offset;
    const bool ends_above = reader_.value(object, fields.end) > address;
    if (ends_above && reader_.value(object, fields.start) <= address) return object;
    if (ends_above) lowest = object;
    node = reader_.pointer(object, ends_above ? fields.left : fields.right);
  }
  return lowest;
}

VmaReader::Stretch VmaReader::search_maple_tree(uint64_t address) {
  const VmaLayout& layout = layout_.vmas;
  uint64_t entry = reader_.value(mm_.address, layout.mm.tree);
  uint64_t last = UINT64_MAX;
  for (int depth = 0; depth < kMaxMapleDepth; ++depth) {
    const uint64_t type = maple_type(entry);
    if (type != kMapleLeaf && type != kMapleBranch && type != kMapleBranchWithGaps) break;
    const auto [pivots, slots] = type == kMapleBranchWithGaps ? layout.gap_node : layout.plain_node;
    const GuestVirtual node(align_down(entry, kMapleNodeSize));
    std::array<std::byte, kMapleNodeSize> room;  // NOLINT(*-member-init): read() fills what is used
    const MutableBytes bytes = MutableBytes(room).first(std::min<size_t>(pivots.size, room.size()));
    reader_.read(node + pivots.offset, bytes);
    // A pivot is the last address of its slot. The node's last slot may go without.
    uint64_t index = 0;
    for (ByteReader words(bytes); words.remaining() >= reader_.word_size(); ++index) {
      const uint64_t pivot = words.word(reader_.word_size());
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

std::optional<VmaReader::Vma> VmaReader::read_vma(GuestVirtual object, uint64_t address) {
  const auto& fields = layout_.vmas.vma;
  const Vma vma{.range = {reader_.value(object, fields.start), reader_.value(object, fields.end)},
                .is_code = (reader_.value(object, fields.flags) & kVmExec) != 0,
                .file_offset = reader_.value(object, fields.pgoff) * kGuestPageSize,
                .file = reader_.pointer(object, fields.file)};
  const bool fits = reader_.pointer(object, fields.mm) == mm_.address && !vma.range.empty() &&
                    vma.range.end > address;
  return reader_.take_ok() && fits ? std::optional(vma) : std::nullopt;
}

}  // namespace kvmprof::guest
