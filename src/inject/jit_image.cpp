#include "jit_image.h"

#include <gelf.h>
#include <lzma.h>

#include <array>
#include <cerrno>

#include "kvmprof/base/os/file.h"

#include "line_sections.h"

namespace kvmprof::inject {
namespace {

// Lays out sections one after the other, each loaded one at the address that is its file offset.
// The bytes of a section must last until finish().
class ImageWriter {
 public:
  ImageWriter(int fd, uint16_t machine) : is_wide_(machine != EM_386 && machine != EM_ARM) {
    elf_version(EV_CURRENT);
    elf_.reset(elf_begin(fd, ELF_C_WRITE, nullptr));
    ok_ = gelf_newehdr(elf_.get(), is_wide_ ? ELFCLASS64 : ELFCLASS32) != nullptr &&
          gelf_getehdr(elf_.get(), &header_) != nullptr;
    header_.e_ident[EI_DATA] =
        std::endian::native == std::endian::little ? ELFDATA2LSB : ELFDATA2MSB;
    header_.e_type = ET_DYN;
    header_.e_machine = machine;
    header_.e_version = EV_CURRENT;
    header_.e_entry = JitImage::kCodeOffset;
    header_.e_phoff = gelf_fsize(elf_.get(), ELF_T_EHDR, 1, EV_CURRENT);
  }

  bool is_wide() const { return is_wide_; }
  uint32_t next_index() const { return count_ + 1; }

  GElf_Shdr add_section(std::string_view name, GElf_Shdr section, Bytes bytes) {
    section.sh_name = static_cast<uint32_t>(names_.size());
    ByteWriter(names_).c_string(name);
    if (name == ".shstrtab") bytes = names_;
    section.sh_addralign = std::max<uint64_t>(section.sh_addralign, 1);
    section.sh_offset = align_up(end_, section.sh_addralign);
    section.sh_size = bytes.size();
    if ((section.sh_flags & SHF_ALLOC) != 0) section.sh_addr = section.sh_offset;
    end_ = section.sh_offset + section.sh_size;
    ++count_;
    Elf_Scn* const handle = elf_newscn(elf_.get());
    Elf_Data* const data = elf_newdata(handle);
    ok_ = ok_ && data != nullptr && gelf_update_shdr(handle, &section) != 0;
    if (!ok_) return section;
    data->d_buf = const_cast<std::byte*>(bytes.data());
    data->d_size = bytes.size();
    data->d_align = 1;
    return section;
  }

  void add_segment(uint32_t type, uint32_t flags, const GElf_Shdr& extent) {
    segments_.push_back({type, flags, extent.sh_offset, extent.sh_offset, extent.sh_offset,
                         extent.sh_size, extent.sh_size, extent.sh_addralign});
  }

  bool finish() {
    header_.e_shstrndx = static_cast<uint16_t>(next_index());
    add_section(".shstrtab", {.sh_type = SHT_STRTAB}, {});
    header_.e_shoff = align_up(end_, 8);
    ok_ = ok_ && gelf_update_ehdr(elf_.get(), &header_) != 0 &&
          gelf_newphdr(elf_.get(), segments_.size()) != nullptr;
    for (int index = 0; GElf_Phdr& segment : segments_)
      ok_ = ok_ && gelf_update_phdr(elf_.get(), index++, &segment) != 0;
    elf_flagelf(elf_.get(), ELF_C_SET, ELF_F_LAYOUT);
    errno = EINVAL;  // libelf sets it only for a failed write
    return ok_ && elf_update(elf_.get(), ELF_C_WRITE) >= 0;
  }

 private:
  bool is_wide_;
  CHandle<Elf, elf_end> elf_;
  bool ok_ = false;
  GElf_Ehdr header_{};
  std::vector<GElf_Phdr> segments_;
  ByteBuffer names_ = ByteBuffer(1);
  uint64_t end_ = JitImage::kCodeOffset;
  uint32_t count_ = 0;
};

ByteBuffer build_id_note(const BuildId& id) {
  ByteBuffer note;
  ByteWriter out(note);
  out.bytes(bytes_of(Elf64_Nhdr{sizeof ELF_NOTE_GNU, BuildId::kMaxSize, NT_GNU_BUILD_ID}));
  out.c_string(ELF_NOTE_GNU);
  out.bytes(id.padded_bytes());
  return note;
}

// The null symbol, and the function: the first name, in the first section.
template <typename Symbol>
ByteBuffer symbols_for(uint64_t size) {
  std::array<Symbol, 2> symbols{};
  symbols[1].st_name = 1;
  symbols[1].st_info = GELF_ST_INFO(STB_GLOBAL, STT_FUNC);
  symbols[1].st_shndx = 1;
  symbols[1].st_value = JitImage::kCodeOffset;
  symbols[1].st_size = static_cast<decltype(symbols[1].st_size)>(size);
  const Bytes bytes = bytes_of(symbols);
  return {bytes.begin(), bytes.end()};
}

}  // namespace

uint64_t JitImage::size_with_unwinding() const {
  if (unwinding.eh_frame.empty()) return load.code.size();
  return unwinding_distance() + unwinding.eh_frame.size() + unwinding.eh_frame_hdr.size();
}

BuildId JitImage::build_id() const {
  const auto mix = [](uint64_t sum, Bytes bytes) {
    return lzma_crc64(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), sum);
  };
  uint64_t contents = mix(mix(mix(0, load.code), as_bytes(load.name)), unwinding.eh_frame);
  for (const auto& row : lines)
    contents =
        mix(mix(mix(contents, bytes_of(row.address)), bytes_of(row.line)), as_bytes(row.file));
  ByteBuffer id;
  ByteWriter out(id);
  out.u64(contents);
  out.u64(mix(0, bytes_of(std::array{time, load.address, load.index})));
  out.i32(load.pid);
  return BuildId(id);
}

bool JitImage::write(int fd) const {
  constexpr uint64_t kPage = 4096;
  ImageWriter out(fd, machine);
  out.add_section(
      ".text", {.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC | SHF_EXECINSTR, .sh_addralign = 16},
      load.code);
  GElf_Shdr search_table{};
  if (!unwinding.eh_frame.empty()) {
    GElf_Shdr table{.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC, .sh_addralign = 8};
    out.add_section(".eh_frame", table, unwinding.eh_frame);
    table.sh_addralign = 1;
    if (!unwinding.eh_frame_hdr.empty())
      search_table = out.add_section(".eh_frame_hdr", table, unwinding.eh_frame_hdr);
  }
  const ByteBuffer note_bytes = build_id_note(build_id());
  const GElf_Shdr note =
      out.add_section(".note.gnu.build-id",
                      {.sh_type = SHT_NOTE, .sh_flags = SHF_ALLOC, .sh_addralign = 4}, note_bytes);
  out.add_segment(PT_LOAD, PF_R | PF_X,
                  {.sh_size = note.sh_offset + note.sh_size, .sh_addralign = kPage});
  out.add_segment(PT_NOTE, PF_R, note);
  if (search_table.sh_size > 0) out.add_segment(PT_GNU_EH_FRAME, PF_R, search_table);

  const ByteBuffer symbols = out.is_wide() ? symbols_for<Elf64_Sym>(load.code.size())
                                           : symbols_for<Elf32_Sym>(load.code.size());
  out.add_section(".symtab",
                  {.sh_type = SHT_SYMTAB,
                   .sh_link = out.next_index() + 1,
                   .sh_info = 1,
                   .sh_addralign = 8,
                   .sh_entsize = symbols.size() / 2},
                  symbols);
  ByteBuffer strings(1);
  ByteWriter(strings).c_string(load.name);
  out.add_section(".strtab", {.sh_type = SHT_STRTAB}, strings);

  const std::vector<LineSection> dwarf =
      make_line_sections(lines, range_of(kCodeOffset, load.code.size()), out.is_wide() ? 8 : 4);
  for (const auto& [name, bytes] : dwarf) out.add_section(name, {.sh_type = SHT_PROGBITS}, bytes);
  return out.finish();
}

}  // namespace kvmprof::inject
