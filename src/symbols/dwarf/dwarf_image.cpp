#include "dwarf/dwarf_image.h"

#include <initializer_list>
#include <utility>

namespace kvmprof::symbols {

void append_number(ByteBuffer& bytes, uint64_t value, size_t size, std::endian order) {
  for (size_t index = 0; index < size; ++index) {
    const size_t place = order == std::endian::big ? size - 1 - index : index;
    bytes.push_back(static_cast<std::byte>(value >> (8 * place)));
  }
}

ByteBuffer write_dwarf_image(const ElfFile& like, std::vector<ImageSection> sections) {
  constexpr uint64_t kAlignment = 8;
  sections.insert(sections.begin(), ImageSection{.header = {}});
  sections.push_back({.name = ".shstrtab", .header = {.sh_type = SHT_STRTAB}});
  if (sections.size() >= SHN_LORESERVE) return {};
  ByteWriter names(sections.back().bytes);
  for (ImageSection& section : sections) {
    section.header.sh_name = static_cast<uint32_t>(names.size());
    names.c_string(section.name);
  }

  const size_t word = like.word_size();
  const size_t file_header_size = word == 8 ? sizeof(Elf64_Ehdr) : sizeof(Elf32_Ehdr);
  const size_t header_size = word == 8 ? sizeof(Elf64_Shdr) : sizeof(Elf32_Shdr);
  ByteBuffer image;
  ByteWriter out(image);
  const auto put = [&](size_t size, std::initializer_list<uint64_t> values) {
    for (const uint64_t value : values) append_number(image, value, size, like.order());
  };
  out.bytes(as_bytes(ELFMAG));
  put(1, {word == 8 ? uint64_t{ELFCLASS64} : uint64_t{ELFCLASS32},
          like.order() == std::endian::big ? uint64_t{ELFDATA2MSB} : uint64_t{ELFDATA2LSB},
          EV_CURRENT});
  out.zeros(EI_NIDENT - out.size());
  put(2, {like.type(), like.machine()});
  put(4, {EV_CURRENT});
  put(word, {0, 0, file_header_size});
  put(4, {0});
  put(2, {file_header_size, 0, 0, header_size, sections.size(), sections.size() - 1});

  uint64_t offset = file_header_size + (sections.size() * header_size);
  for (const auto& [name, bytes, header] : sections) {
    offset = align_up(offset, kAlignment);
    put(4, {header.sh_name, header.sh_type});
    put(word, {header.sh_flags, header.sh_addr, header.sh_type == SHT_NULL ? 0 : offset,
               header.sh_type == SHT_NOBITS ? header.sh_size : bytes.size()});
    put(4, {header.sh_link, header.sh_info});
    put(word, {header.sh_addralign, header.sh_entsize});
    offset += bytes.size();
  }
  image.reserve(offset);
  for (ImageSection& section : sections) {
    out.zeros(align_up(out.size(), kAlignment) - out.size());
    out.bytes(std::exchange(section.bytes, {}));
  }
  return image;
}

ByteBuffer expanded_image_of(const ElfFile& file,
                             const std::function<bool(const ElfSection&)>& is_wanted) {
  const std::shared_ptr<const ElfFile> own = file.reopen();
  if (!own) return {};
  uint64_t unread = file.size();  // sections may overlap
  std::vector<ImageSection> sections;
  for (const ElfSection& section : file.sections()) {
    if (section.index == 0) continue;
    ImageSection& copy = sections.emplace_back(ImageSection{.name = std::string(section.name)});
    if (gelf_getshdr(elf_getscn(own->handle(), section.index), &copy.header) == nullptr ||
        !is_wanted(section)) {
      copy.header.sh_type = SHT_NOBITS;
    }
    copy.header.sh_flags &= ~uint64_t{SHF_COMPRESSED};
    if (copy.header.sh_type == SHT_NOBITS || section.size == 0) continue;
    if (section.size > unread) return {};
    unread -= section.size;
    copy.bytes = file.expanded_copy_of(section);
    if (copy.bytes.empty()) return {};
    if (copy.name.starts_with(".zdebug")) copy.name.erase(1, 1);
  }
  return write_dwarf_image(file, std::move(sections));
}

}  // namespace kvmprof::symbols
