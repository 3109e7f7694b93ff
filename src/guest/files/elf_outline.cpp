#include "files/elf_outline.h"

#include <elf.h>

#include <map>

namespace kvmprof::guest {
namespace {

constexpr uint64_t kMaxElfSegments = 256;
constexpr uint64_t kMaxElfSections = 4096;
constexpr uint64_t kMaxSmallTable = 256 << 10;
constexpr size_t kMaxSectionName = 64;

class OutlineReader {
 public:
  explicit OutlineReader(const FilePartReader& file) : file_(file) {}

  std::optional<ElfOutline> read() {
    const ByteBuffer bytes = whole(0, sizeof(Elf64_Ehdr));
    ByteReader header(bytes);
    if (as_text(header.bytes(SELFMAG)) != ELFMAG) return std::nullopt;
    const size_t word = outline_.word_size = header.u8() == ELFCLASS32 ? 4 : 8;
    if (header.u8() != ELFDATA2LSB) return std::nullopt;
    header = header.at(EI_NIDENT);
    outline_.type = header.u16();
    outline_.machine = header.u16();
    header.skip(sizeof(Elf64_Ehdr::e_version));
    outline_.entry_point = header.word(word);
    const uint64_t segments_at = header.word(word);
    const uint64_t sections_at = header.word(word);
    header.skip(sizeof(Elf64_Ehdr::e_flags) + (2 * sizeof(Elf64_Half)));
    read_segments(segments_at, header.u16());
    if (outline_.segments.empty() || (outline_.type != ET_EXEC && outline_.type != ET_DYN)) {
      return std::nullopt;
    }
    header.skip(sizeof(Elf64_Ehdr::e_shentsize));
    const uint16_t section_count = header.u16();
    outline_.has_section_headers = read_sections(sections_at, section_count, header.u16());
    if (!outline_.has_section_headers) infer_sections();
    return std::move(outline_);
  }

 private:
  ByteBuffer whole(uint64_t offset, uint64_t size) const {
    FilePart part = size <= kMaxSmallTable ? file_(range_of(offset, size)) : FilePart();
    return part.is_whole() ? std::move(part.bytes) : ByteBuffer();
  }

  void read_segments(uint64_t offset, uint64_t count) {
    const size_t word = outline_.word_size;
    const size_t size = word == 8 ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr);
    const ByteBuffer bytes = whole(offset, std::min(count, kMaxElfSegments) * size);
    for (ByteReader table(bytes); !table.at_end();) {
      ByteReader entry = table.take(size);
      ElfOutline::Segment& segment = outline_.segments.emplace_back();
      segment.type = entry.u32();
      if (word == 8) segment.flags = entry.u32();
      segment.offset = entry.word(word);
      segment.address = entry.word(word);
      entry.skip(word);
      segment.size = entry.word(word);
      entry.skip(word);
      if (word == 4) segment.flags = entry.u32();
    }
  }

  bool read_sections(uint64_t offset, uint64_t count, size_t names_index) {
    const size_t word = outline_.word_size;
    const size_t size = word == 8 ? sizeof(Elf64_Shdr) : sizeof(Elf32_Shdr);
    const ByteBuffer bytes = whole(offset, count <= kMaxElfSections ? count * size : 0);
    std::vector<uint32_t> name_offsets;
    for (ByteReader table(bytes); !table.at_end();) {
      ByteReader entry = table.take(size);
      name_offsets.push_back(entry.u32());
      outline_.sections.push_back({.type = entry.u32(),
                                   .flags = entry.word(word),
                                   .address = entry.word(word),
                                   .offset = entry.word(word),
                                   .size = entry.word(word),
                                   .link = entry.u32()});
    }
    if (names_index >= outline_.sections.size()) return false;
    const ByteBuffer names =
        whole(outline_.sections[names_index].offset, outline_.sections[names_index].size);
    for (size_t index = 0; ElfOutline::Section& section : outline_.sections) {
      ByteReader name = ByteReader(names).at(name_offsets[index++]);
      section.name = name.padded_string(std::min(name.remaining(), kMaxSectionName));
    }
    return !names.empty();
  }

  // What the dynamic loader goes by. That leaves out .symtab and the PLT.
  void infer_sections() {
    outline_.sections.assign(1, {});
    for (const ElfOutline::Segment& segment : outline_.segments) {
      if (segment.type == PT_LOAD && (segment.flags & PF_X) != 0) {
        add_section(".text", SHT_PROGBITS, segment.address, segment.size).flags |= SHF_EXECINSTR;
      } else if (segment.type == PT_NOTE) {
        add_section(".note", SHT_NOTE, segment.address, segment.size);
      } else if (segment.type == PT_GNU_EH_FRAME) {
        infer_eh_frame(segment);
      } else if (segment.type == PT_DYNAMIC) {
        infer_dynamic_symbols(segment);
      }
    }
  }

  // Cut to the segment that it starts in.
  ElfOutline::Section& add_section(std::string name, uint32_t type, uint64_t address,
                                   uint64_t size) {
    const AddressRange offsets = offsets_from(address);
    return outline_.sections.emplace_back(ElfOutline::Section{
        std::move(name), type, SHF_ALLOC, address, offsets.start, std::min(size, offsets.size())});
  }

  AddressRange offsets_from(uint64_t address) const {
    for (const ElfOutline::Segment& segment : outline_.segments) {
      const uint64_t distance = address - segment.address;
      if (segment.type == PT_LOAD && distance < segment.size) {
        return range_of(segment.offset + distance, segment.size - distance);
      }
    }
    return {};
  }

  void infer_eh_frame(const ElfOutline::Segment& segment) {
    constexpr uint8_t kRelativeWord = 0x1b;
    const ByteBuffer bytes = whole(segment.offset, 8);
    if (ByteReader(bytes).at(1).u8() != kRelativeWord) return;
    const auto distance = static_cast<uint64_t>(ByteReader(bytes).at(4).i32());
    add_section(".eh_frame_hdr", SHT_PROGBITS, segment.address, segment.size);
    add_section(".eh_frame", SHT_PROGBITS, segment.address + 4 + distance, UINT64_MAX);
  }

  void infer_dynamic_symbols(const ElfOutline::Segment& segment) {
    std::map<uint64_t, uint64_t> values;
    const ByteBuffer bytes = whole(segment.offset, segment.size);
    for (ByteReader entries(bytes); !entries.at_end();) {
      const uint64_t tag = entries.word(outline_.word_size);
      if (tag == DT_NULL) break;
      values[tag] = entries.word(outline_.word_size);
    }
    const uint64_t count = values.contains(DT_GNU_HASH)
                               ? count_hashed_symbols(offsets_from(values[DT_GNU_HASH]).start)
                               : word_at(offsets_from(values[DT_HASH]).start + 4).value_or(0);
    if (!values.contains(DT_SYMTAB) || !values.contains(DT_STRTAB)) return;
    add_section(".dynstr", SHT_STRTAB, values[DT_STRTAB], values[DT_STRSZ]);
    const auto names = static_cast<uint32_t>(outline_.sections.size() - 1);
    add_section(".dynsym", SHT_DYNSYM, values[DT_SYMTAB], count * outline_.symbol_size()).link =
        names;
  }

  std::optional<uint32_t> word_at(uint64_t offset) const {
    const ByteBuffer bytes = whole(offset, sizeof(uint32_t));
    return bytes.empty() ? std::nullopt : std::optional(ByteReader(bytes).u32());
  }

  // The last symbol is the one that ends the chain of the highest bucket.
  uint64_t count_hashed_symbols(uint64_t offset) const {
    constexpr uint64_t kLongestChain = 256;
    const ByteBuffer header = whole(offset, 16);
    const uint64_t bucket_count = ByteReader(header).u32();
    const uint64_t first_hashed = ByteReader(header).at(4).u32();
    const uint64_t buckets_at = offset + 16 + (ByteReader(header).at(8).u32() * outline_.word_size);
    const FilePart buckets = file_(range_of(buckets_at, bucket_count * 4));
    uint64_t last = 0;
    for (ByteReader words(buckets.bytes); !words.at_end();) last = std::max(last, words.word(4));
    if (last < first_hashed || !buckets.is_whole()) return 0;
    const uint64_t chains_at = buckets_at + (4 * (bucket_count - first_hashed));
    for (const uint64_t limit = last + kLongestChain; last < limit; ++last) {
      if (word_at(chains_at + (4 * last)).value_or(1) % 2 == 1) break;
    }
    return last + 1;
  }

  const FilePartReader& file_;
  ElfOutline outline_;
};

}  // namespace

std::optional<ElfOutline> ElfOutline::read(const FilePartReader& file) {
  return OutlineReader(file).read();
}

}  // namespace kvmprof::guest
