#include "files/elf_excerpt.h"

#include <elf.h>

#include "files/eh_frame_remains.h"
#include "files/elf_outline.h"

namespace kvmprof::guest {
namespace {

using Section = ElfOutline::Section;

void zero_out(ByteBuffer& bytes, AddressRange range) {
  std::ranges::fill(MutableBytes(bytes).subspan(range.start, range.size()), std::byte{});
}

// An entry that a hole cuts becomes all zeros, which says nothing in any table.
ByteBuffer whole_entries(FilePart table, size_t entry_size) {
  for (const AddressRange run : table.runs) {
    zero_out(table.bytes, {run.start, std::min(align_up(run.start, entry_size), run.end)});
    zero_out(table.bytes, {std::max(align_down(run.end, entry_size), run.start), run.end});
  }
  table.bytes.resize(table.runs.empty() ? 0 : align_down(table.runs.back().end, entry_size));
  return std::move(table.bytes);
}

// A name that runs into a hole becomes empty, since its start may well be another's name.
ByteBuffer whole_strings(FilePart table) {
  for (const AddressRange run : table.runs) {
    const size_t last_end = as_text(table.at(run.start, run.size())).rfind('\0');
    zero_out(table.bytes, {run.start + (last_end + 1), run.end});
  }
  table.bytes.resize(table.runs.empty() ? 0 : table.runs.back().end);
  return std::move(table.bytes);
}

// Go's table has no entry and no name with the byte 0xff throughout, so that stands for what is
// missing.
ByteBuffer go_function_names(const FilePart& table) {
  constexpr std::byte kMissing{0xff};
  ByteBuffer bytes(table.runs.empty() ? 0 : table.runs.back().end, kMissing);
  for (const AddressRange run : table.runs) {
    std::ranges::copy(table.at(run.start, run.size()), &bytes[run.start]);
  }
  // Since Go 1.18, the header's fifth and eighth words enclose the tables of files and lines.
  constexpr uint32_t kMagicOfGo118 = 0xffff'fff0;
  const ByteReader header(table.at(0, 72));
  const size_t word = header.at(7).u8();
  const AddressRange lines{header.at(8 + (4 * word)).word(word),
                           header.at(8 + (7 * word)).word(word)};
  if (header.at(0).u32() / 2 == kMagicOfGo118 / 2 && !lines.empty() && lines.end <= bytes.size()) {
    std::ranges::fill(MutableBytes(bytes).subspan(lines.start, lines.size()), kMissing);
  }
  return bytes;
}

class ExcerptMaker {
 public:
  ExcerptMaker(ElfOutline outline, const FilePartReader& file)
      : outline_(std::move(outline)), file_(file), contents_(outline_.sections.size()) {}

  // By worth, since the reader's patience may end.
  ElfExcerpt make() && {
    for (size_t index = 0; index < contents_.size(); ++index) keep_small(index);
    for (const uint32_t type : {uint32_t{SHT_DYNSYM}, uint32_t{SHT_SYMTAB}}) keep_symbols(type);
    for (size_t index = 0; index < contents_.size(); ++index) keep_large(index);
    const bool has_all_unwind_tables = keep_eh_frame();
    for (const uint32_t type : {uint32_t{SHT_DYNSYM}, uint32_t{SHT_SYMTAB}}) vet_symbols(type);
    return {write(), has_all_unwind_tables};
  }

 private:
  template <typename Value>
  std::optional<size_t> index_with(Value Section::* field, const Value& value) const {
    const auto found = std::ranges::find(outline_.sections, value, field);
    if (found == outline_.sections.end()) return std::nullopt;
    return found - outline_.sections.begin();
  }

  FilePart read(size_t index) const {
    const Section& section = outline_.sections[index];
    const bool has_bytes = section.type != SHT_NOBITS && (section.flags & SHF_COMPRESSED) == 0;
    return has_bytes ? file_(range_of(section.offset, section.size)) : FilePart();
  }

  void keep_if_whole(size_t index) {
    if (FilePart part = read(index); part.is_whole()) contents_[index] = std::move(part.bytes);
  }

  void keep_small(size_t index) {
    const Section& section = outline_.sections[index];
    const bool is_note = section.type == SHT_NOTE && section.name.starts_with(".note");
    // A stub of the PLT reaches to the next one that is there.
    const bool is_plt = section.name.starts_with(".plt") || section.name == ".iplt";
    if (is_plt || (is_note && section.size <= kGuestPageSize)) keep_if_whole(index);
  }

  void keep_large(size_t index) {
    const Section& section = outline_.sections[index];
    if (section.name == ".gnu_debugdata") {
      // Its symbols without a size cannot be taken out.
      if (has_all_symbols_) keep_if_whole(index);
      has_all_symbols_ &= !contents_[index].empty();
    } else if (section.name.ends_with(".gopclntab")) {
      contents_[index] = go_function_names(read(index));
    } else if (section.type == SHT_RELA || section.type == SHT_REL) {
      keep_relocations(index);
    }
  }

  // The PLT's entries get their names from these.
  void keep_relocations(size_t index) {
    const Section& section = outline_.sections[index];
    const size_t size = outline_.word_size * (section.type == SHT_RELA ? 3 : 2);
    if (section.name.ends_with(".plt")) contents_[index] = whole_entries(read(index), size);
    if (!section.name.ends_with(".dyn")) return;
    static_assert(R_386_RELATIVE == R_X86_64_RELATIVE);
    const ByteBuffer all = whole_entries(read(index), size);
    for (ByteReader entries(all); entries.remaining() >= size;) {
      const Bytes entry = entries.bytes(size);
      const uint8_t type = ByteReader(entry).at(outline_.word_size).u8();
      if (type != 0 && type != R_X86_64_RELATIVE) ByteWriter(contents_[index]).bytes(entry);
    }
  }

  void keep_symbols(uint32_t type) {
    const std::optional<size_t> index = index_with(&Section::type, type);
    const size_t link = index ? outline_.sections[*index].link : SIZE_MAX;
    if (link >= contents_.size() || outline_.sections[link].type != SHT_STRTAB) return;
    FilePart symbols = read(*index);
    FilePart names = symbols.runs.empty() ? FilePart() : read(link);
    has_all_symbols_ &= symbols.is_whole() && names.is_whole();
    if (names.runs.empty()) return;
    contents_[*index] = whole_entries(std::move(symbols), outline_.symbol_size());
    contents_[link] = whole_strings(std::move(names));
  }

  // A symbol without a size reaches to the next, and so would cover those that are missing.
  void vet_symbols(uint32_t type) {
    const std::optional<size_t> index = index_with(&Section::type, type);
    if (!index || has_all_symbols_) return;
    const size_t word = outline_.word_size;
    const size_t section_field =
        word == 8 ? offsetof(Elf64_Sym, st_shndx) : offsetof(Elf32_Sym, st_shndx);
    const size_t text = index_with<std::string>(&Section::name, ".text").value_or(SHN_UNDEF);
    ByteBuffer& table = contents_[*index];
    for (size_t at = 0; at + outline_.symbol_size() <= table.size(); at += outline_.symbol_size()) {
      uint16_t section = ByteReader(table).at(at + section_field).u16();
      const bool is_defined = section != SHN_UNDEF && section < SHN_LORESERVE;
      if (is_defined && !outline_.has_section_headers) section = static_cast<uint16_t>(text);
      if (ByteReader(table).at(at + (2 * word)).word(word) == 0) section = SHN_UNDEF;
      ByteWriter(table).patch(at + section_field, section);
    }
  }

  // True when nothing of it is missing.
  bool keep_eh_frame() {
    const auto frames_index = index_with<std::string>(&Section::name, ".eh_frame");
    const auto table_index = index_with<std::string>(&Section::name, ".eh_frame_hdr");
    if (!frames_index) return false;
    const FilePart frames = read(*frames_index);
    FilePart table = table_index && !frames.runs.empty() ? read(*table_index) : FilePart();
    const uint64_t distance = outline_.sections[table_index.value_or(0)].address -
                              outline_.sections[*frames_index].address;
    contents_[*frames_index] = mend_eh_frame(frames, table, distance);
    if (frames.is_whole() && table.is_whole()) contents_[*table_index] = std::move(table.bytes);
    return frames.is_whole();
  }

  ByteBuffer write();

  ElfOutline outline_;
  const FilePartReader& file_;
  std::vector<ByteBuffer> contents_;  // by section
  bool has_all_symbols_ = outline_.has_section_headers;
};

ByteBuffer ExcerptMaker::write() {
  ByteBuffer names(1);
  std::vector<uint32_t> name_offsets;
  outline_.sections.push_back({.name = ".shstrtab", .type = SHT_STRTAB});
  for (const Section& section : outline_.sections) {
    name_offsets.push_back(static_cast<uint32_t>(names.size()));
    ByteWriter(names).c_string(section.name);
  }
  contents_.push_back(std::move(names));
  std::erase_if(outline_.segments, [](const auto& segment) { return segment.type != PT_LOAD; });

  const bool is_wide = outline_.word_size == 8;
  const size_t header_size = is_wide ? sizeof(Elf64_Ehdr) : sizeof(Elf32_Ehdr);
  const size_t segment_size = is_wide ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr);
  const size_t section_size = is_wide ? sizeof(Elf64_Shdr) : sizeof(Elf32_Shdr);
  const size_t sections_at = header_size + (outline_.segments.size() * segment_size);
  ByteBuffer image;
  ByteWriter out(image);
  const auto put = [&](size_t size, std::initializer_list<uint64_t> values) {
    for (const uint64_t value : values) out.bytes(bytes_of(value).first(size));
  };
  const size_t word = outline_.word_size;

  out.bytes(as_bytes(ELFMAG));
  put(1, {is_wide ? uint64_t{ELFCLASS64} : uint64_t{ELFCLASS32}, ELFDATA2LSB, EV_CURRENT});
  out.zeros(EI_NIDENT - out.size());
  put(2, {outline_.type, outline_.machine});
  out.u32(EV_CURRENT);
  put(word, {outline_.entry_point, header_size, sections_at});
  out.u32(0);
  put(2, {header_size, segment_size, outline_.segments.size(), section_size, contents_.size(),
          contents_.size() - 1});
  for (const ElfOutline::Segment& load : outline_.segments) {
    out.u32(PT_LOAD);
    if (is_wide) out.u32(load.flags);
    put(word, {load.offset, load.address, load.address, load.size, load.size});
    if (!is_wide) out.u32(load.flags);
    put(word, {1});
  }
  uint64_t offset = sections_at + (contents_.size() * section_size);
  for (size_t index = 0; const Section& section : outline_.sections) {
    const size_t size = contents_[index].size();
    const bool keeps_type = size > 0 || section.type == SHT_NULL;
    offset = align_up(offset, word);
    put(4, {name_offsets[index++], keeps_type ? section.type : SHT_NOBITS});
    put(word, {section.flags & ~uint64_t{SHF_COMPRESSED}, section.address, offset,
               size > 0 ? size : section.size});
    put(4, {section.link, 0});
    put(word, {1, 0});
    offset += size;
  }
  for (const ByteBuffer& bytes : contents_) {
    out.zeros(align_up(out.size(), word) - out.size());
    out.bytes(bytes);
  }
  return image;
}

}  // namespace

std::optional<ElfExcerpt> ElfExcerpt::make(const FilePartReader& file) {
  std::optional<ElfOutline> outline = ElfOutline::read(file);
  if (!outline) return std::nullopt;
  return ExcerptMaker(*std::move(outline), file).make();
}

}  // namespace kvmprof::guest
