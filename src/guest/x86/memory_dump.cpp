#include "kvmprof/guest/x86/memory_dump.h"

#include <elf.h>
#include <gelf.h>
#include <libelf.h>
#include <unistd.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/ranges.h"
#include "kvmprof/guest/x86/mmu/paging.h"

namespace kvmprof::guest {
namespace {

constexpr uint64_t kMaxDumpNotesSize = 16 << 20;
constexpr size_t kMaxSegments = 1 << 20;
constexpr uint64_t kMaxAddress = uint64_t{1} << 52;

// Reads QEMU's QEMUCPUState, which has no EFER. But the file is for x86-64 only in long mode.
VcpuState read_vcpu(ByteReader& note, bool is_x86_64) {
  enum : uint8_t { Cs, Ds, Es, Fs, Gs, Ss, Ldt, Tr, Gdt, Idt, SegmentCount };
  struct SegmentRegister {
    uint32_t flags;
    uint64_t base;
  };

  VcpuState vcpu;
  note.skip(8);  // version and size
  for (uint64_t& value : vcpu.registers) value = note.u64();
  vcpu.ip = note.u64();
  note.skip(8);  // flags
  std::array<SegmentRegister, SegmentCount> segments{};
  for (SegmentRegister& segment : segments) {
    note.skip(8);  // selector and limit
    segment.flags = note.u32();
    note.skip(4);
    segment.base = note.u64();
  }
  vcpu.cr0 = note.u64();
  note.skip(16);
  vcpu.cr3 = note.u64();
  vcpu.cr4 = note.u64();

  vcpu.fs_base = segments[Fs].base;
  vcpu.gs_base = segments[Gs].base;
  vcpu.gdt_base = segments[Gdt].base;
  vcpu.idt_base = segments[Idt].base;
  vcpu.long_mode = is_x86_64 && PageTables::of(vcpu).format == PageTables::Format::Pae;
  vcpu.code_is_64_bit = vcpu.long_mode && ((segments[Cs].flags >> 21) & 1) != 0;
  vcpu.privilege = (segments[Ss].flags >> 13) & 3;
  return vcpu;
}

void read_vcpus(Elf* elf, const GElf_Phdr& segment, bool is_x86_64, std::vector<VcpuState>& vcpus) {
  Elf_Data* data = elf_getdata_rawchunk(elf, static_cast<int64_t>(segment.p_offset),
                                        std::min(segment.p_filesz, kMaxDumpNotesSize), ELF_T_NHDR);
  if (data == nullptr) return;
  const ByteReader notes(Bytes(static_cast<const std::byte*>(data->d_buf), data->d_size));
  GElf_Nhdr header;
  size_t name = 0;
  size_t content = 0;
  for (size_t next = 0; (next = gelf_getnote(data, next, &header, &name, &content)) != 0;) {
    if (header.n_type != 0 || notes.at(name).padded_string(header.n_namesz) != "QEMU") continue;
    ByteReader note = notes.at(content).take(header.n_descsz);
    const VcpuState vcpu = read_vcpu(note, is_x86_64);
    if (note.ok()) vcpus.push_back(vcpu);
  }
}

}  // namespace

MemoryDump::MemoryDump(UniqueFd file, const std::string& path) : file_(std::move(file)) {
  elf_version(EV_CURRENT);
  const CHandle<Elf, elf_end> elf(elf_begin(file_.get(), ELF_C_READ, nullptr));
  GElf_Ehdr header;
  size_t count = 0;
  if (gelf_getehdr(elf.get(), &header) == nullptr || header.e_type != ET_CORE ||
      elf_getphdrnum(elf.get(), &count) != 0 || count > kMaxSegments) {
    fail("{} is not a memory dump; make one with QEMU's dump-guest-memory, in ELF format", path);
  }
  if (header.e_machine != EM_X86_64 && header.e_machine != EM_386) {
    fail("{} is not the dump of an x86 guest", path);
  }

  const uint64_t size = file_size(file_.get());
  for (int index = 0; index < static_cast<int>(count); ++index) {
    GElf_Phdr segment;
    if (gelf_getphdr(elf.get(), index, &segment) == nullptr ||
        (segment.p_filesz > 0 && range_of(segment.p_offset, segment.p_filesz).end > size)) {
      fail("{} is cut short; dump the guest again, and wait until that is complete", path);
    }
    if (segment.p_type == PT_NOTE && vcpus_.empty()) {
      read_vcpus(elf.get(), segment, header.e_machine == EM_X86_64, vcpus_);
    } else if (segment.p_type == PT_LOAD && segment.p_paddr < kMaxAddress) {
      const GuestPhysical start(segment.p_paddr);
      segments_.push_back({{start, start + segment.p_filesz}, segment.p_offset});
    }
  }
  drop_overlaps();
  if (segments_.empty()) fail("{} holds no memory", path);
  for (const Segment& segment : segments_) find_data(segment);
}

// A dump made with paging lists a page once for each address that maps it.
void MemoryDump::drop_overlaps() {
  std::ranges::sort(segments_, {}, [](const Segment& segment) { return segment.range.start; });
  GuestPhysical covered;
  for (Segment& segment : segments_) {
    const GuestPhysical start = std::max(segment.range.start, covered);
    segment.file_offset += start - segment.range.start;
    segment.range.start = start;
    covered = std::max(covered, segment.range.end);
  }
  std::erase_if(segments_, [](const Segment& segment) { return segment.range.empty(); });
}

bool MemoryDump::read_all(std::span<const Piece> pieces) const {
  return std::ranges::all_of(pieces, [this](const Piece& piece) { return read_piece(piece); });
}

bool MemoryDump::read_piece(Piece piece) const {
  auto segment = std::ranges::upper_bound(segments_, piece.address, {},
                                          [](const Segment& each) { return each.range.end; });
  for (; !piece.into.empty(); ++segment) {
    if (segment == segments_.end() || !segment->range.contains(piece.address)) return false;
    const size_t size = std::min<uint64_t>(piece.into.size(), segment->range.end - piece.address);
    const uint64_t offset = segment->file_offset + (piece.address - segment->range.start);
    if (read_fully_at(file_.get(), piece.into.first(size), offset) != size) return false;
    piece = {piece.address + size, piece.into.subspan(size)};
  }
  return true;
}

void MemoryDump::find_data(const Segment& segment) {
  const auto address_at = [&](off_t offset) {
    return segment.range.start.value + (static_cast<uint64_t>(offset) - segment.file_offset);
  };
  for (auto hole = static_cast<off_t>(segment.file_offset);;) {
    const off_t data = lseek(file_.get(), hole, SEEK_DATA);
    if (data < 0 || address_at(data) >= segment.range.end.value) return;
    hole = lseek(file_.get(), data, SEEK_HOLE);
    if (hole <= data) return;
    // The file's blocks are not aligned with the guest's pages.
    const Range pages{GuestPhysical(align_down(address_at(data), kGuestPageSize)),
                      GuestPhysical(align_up(address_at(hole), kGuestPageSize))};
    extend_ranges(data_, intersection(pages, segment.range));
  }
}

PhysicalRanges MemoryDump::touched(Range<GuestPhysical> range) const {
  PhysicalRanges ranges;
  for (auto data = std::ranges::upper_bound(data_, range.start, {}, &Range<GuestPhysical>::end);
       data != data_.end() && data->start < range.end; ++data) {
    extend_ranges(ranges, intersection(*data, range));
  }
  return ranges;
}

}  // namespace kvmprof::guest
