#include "kvmprof/symbols/elf/elf_file.h"

#include <fcntl.h>
#include <gelf.h>

#include <utility>

#include "kvmprof/symbols/elf/image_reading.h"

namespace kvmprof::symbols {
namespace {

// Note sections may overlap, so without these a small file could make us read a lot.
constexpr uint64_t kMaxNotesSize = uint64_t{64} << 10;
constexpr size_t kMaxNoteAreas = 64;
constexpr size_t kMaxProgramHeaders = 4096;

ByteReader reader_of(const Elf_Data* data, std::endian order) {
  if (data == nullptr || data->d_buf == nullptr) return {};
  return ByteReader(Bytes(static_cast<const std::byte*>(data->d_buf), data->d_size), order);
}

std::vector<GElf_Phdr> program_headers(Elf* elf, uint32_t type) {
  std::vector<GElf_Phdr> headers;
  size_t count = 0;
  if (elf_getphdrnum(elf, &count) != 0) return headers;
  for (size_t index = 0; index < std::min(count, kMaxProgramHeaders); ++index) {
    GElf_Phdr header;
    if (gelf_getphdr(elf, static_cast<int>(index), &header) == nullptr) break;
    if (header.p_type == type) headers.push_back(header);
  }
  return headers;
}

// A file of debug information keeps the segments' addresses but not their offsets. Linkers put
// each segment at the first offset that agrees with its address, which gives the offsets back as
// far as the first writable segment: that one is shorter in the file than in memory.
void restore_stripped_layout(std::vector<GElf_Phdr>& loads) {
  loads.erase(
      std::ranges::find_if(loads, [](const GElf_Phdr& load) { return (load.p_flags & PF_W) != 0; }),
      loads.end());
  uint64_t end = 0;
  for (GElf_Phdr& load : loads) {
    load.p_offset = end + ((load.p_vaddr - end) % std::max<uint64_t>(load.p_align, 1));
    load.p_filesz = load.p_memsz;
    end = load.p_offset + load.p_filesz;
  }
}

template <typename Value>
const ElfSection* first_with(std::span<const ElfSection> sections, Value ElfSection::* field,
                             Value value) {
  const auto found = std::ranges::find(sections, value, field);
  return found == sections.end() ? nullptr : &*found;
}

}  // namespace

std::shared_ptr<const ElfFile> ElfFile::open(UniqueFd fd) {
  if (!fd) return nullptr;
  const std::shared_ptr<ElfFile> file(new ElfFile(std::move(fd), {}));
  return file->read_headers() ? file : nullptr;
}

std::shared_ptr<const ElfFile> ElfFile::from_bytes(ByteBuffer image) {
  const std::shared_ptr<ElfFile> file(new ElfFile({}, std::move(image)));
  return file->read_headers() ? file : nullptr;
}

std::shared_ptr<const ElfFile> ElfFile::from_excerpt(ByteBuffer image) {
  const std::shared_ptr<ElfFile> file(new ElfFile({}, std::move(image)));
  file->is_excerpt_ = true;
  return file->read_headers() ? file : nullptr;
}

std::shared_ptr<const ElfFile> ElfFile::reopen() const {
  // libelf reads with pread(), so the two may share a file position.
  return fd_ ? open(UniqueFd(fcntl(fd_.get(), F_DUPFD_CLOEXEC, 0))) : from_bytes(image_);
}

ElfFile::ElfFile(UniqueFd fd, ByteBuffer image) : fd_(std::move(fd)), image_(std::move(image)) {
  // libelf wants this once, and stores it without a lock.
  [[maybe_unused]] static const unsigned kVersion = elf_version(EV_CURRENT);
  elf_.reset(fd_ ? elf_begin(fd_.get(), ELF_C_READ, nullptr)
                 : elf_memory(reinterpret_cast<char*>(image_.data()), image_.size()));
}

void ElfFile::close(Elf* elf) { elf_end(elf); }

bool ElfFile::read_headers() {
  GElf_Ehdr header;
  if (elf_kind(handle()) != ELF_K_ELF || gelf_getehdr(handle(), &header) == nullptr) return false;
  machine_ = header.e_machine;
  type_ = header.e_type;
  entry_point_ = ElfAddress(header.e_entry);
  word_size_ = header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4;
  order_ = header.e_ident[EI_DATA] == ELFDATA2MSB ? std::endian::big : std::endian::little;
  read_sections();
  read_segments();
  build_id_ = find_build_id();
  return true;
}

void ElfFile::read_sections() {
  size_t count = 0;
  size_t names_index = 0;
  if (elf_getshdrnum(handle(), &count) != 0 || elf_getshdrstrndx(handle(), &names_index) != 0) {
    return;
  }
  const ByteReader names =
      reader_of(elf_rawdata(elf_getscn(handle(), names_index), nullptr), order_);
  for (uint32_t index = 0; index < count; ++index) {
    GElf_Shdr header;
    if (gelf_getshdr(elf_getscn(handle(), index), &header) == nullptr) break;
    sections_.push_back({.name = string_at(names, header.sh_name),
                         .index = index,
                         .type = header.sh_type,
                         .flags = header.sh_flags,
                         .address = ElfAddress(header.sh_addr),
                         .offset = header.sh_offset,
                         .size = header.sh_size,
                         .link = header.sh_link});
  }
}

void ElfFile::read_segments() {
  std::vector<GElf_Phdr> loads = program_headers(handle(), PT_LOAD);
  if (!has_code()) restore_stripped_layout(loads);
  for (const GElf_Phdr& load : loads) {
    segments_.push_back({.address = ElfAddress(load.p_vaddr),
                         .offset = FileOffset(load.p_offset),
                         .file_size = load.p_filesz,
                         .executable = (load.p_flags & PF_X) != 0});
  }
}

// Modules have sections only, and a program that was stripped of them has segments only.
BuildId ElfFile::find_build_id() const {
  size_t areas = 0;
  for (const ElfSection& section : sections_) {
    if (section.type != SHT_NOTE || section.size > kMaxNotesSize) continue;
    if (++areas > kMaxNoteAreas) break;
    if (const BuildId id = BuildId::from_notes(contents(section)); !id.empty()) return id;
  }
  for (const GElf_Phdr& notes : program_headers(handle(), PT_NOTE)) {
    if (notes.p_filesz > kMaxNotesSize) continue;
    if (++areas > kMaxNoteAreas) break;
    const Elf_Data* const data = elf_getdata_rawchunk(
        handle(), static_cast<int64_t>(notes.p_offset), notes.p_filesz, ELF_T_BYTE);
    if (const BuildId id = BuildId::from_notes(reader_of(data, order_)); !id.empty()) return id;
  }
  return {};
}

bool ElfFile::has_code() const {
  const ElfSection* const text = section(".text");
  return is_excerpt_ || text == nullptr || text->type != SHT_NOBITS;
}

std::optional<ElfAddress> ElfFile::address_of(FileOffset offset) const {
  for (const ElfSegment& segment : segments_) {
    if (range_of(segment.offset.value, segment.file_size).contains(offset.value)) {
      return segment.address + (offset - segment.offset);
    }
  }
  return std::nullopt;
}

std::optional<FileOffset> ElfFile::offset_of(ElfAddress address) const {
  for (const ElfSegment& segment : segments_) {
    if (range_of(segment.address.value, segment.file_size).contains(address.value)) {
      return segment.offset + (address - segment.address);
    }
  }
  return std::nullopt;
}

const ElfSection* ElfFile::section(std::string_view name) const {
  return first_with(sections(), &ElfSection::name, name);
}

const ElfSection* ElfFile::section_of_type(uint32_t type) const {
  return first_with(sections(), &ElfSection::type, type);
}

const ElfSection* ElfFile::section_at(uint32_t index) const {
  return index < sections_.size() ? &sections_[index] : nullptr;
}

ByteReader ElfFile::contents(const ElfSection& section) const {
  const std::scoped_lock lock(mutex_);
  return reader_of(elf_rawdata(elf_getscn(handle(), section.index), nullptr), order_);
}

ByteReader ElfFile::contents(std::string_view section_name) const {
  const ElfSection* const found = section(section_name);
  return found != nullptr ? contents(*found) : ByteReader();
}

ByteBuffer ElfFile::copy_of(const ElfSection& section) const {
  if (!fd_) {
    const Bytes bytes = contents(section).rest();
    return {bytes.begin(), bytes.end()};
  }
  if (section.type == SHT_NOBITS || range_of(section.offset, section.size).end > file_size(fd())) {
    return {};
  }
  ByteBuffer bytes(section.size);
  return read_fully_at(fd(), bytes, section.offset) == bytes.size() ? std::move(bytes)
                                                                    : ByteBuffer();
}

size_t ElfFile::read(FileOffset offset, MutableBytes into) const {
  if (fd_) return read_fully_at(fd(), into, offset.value).value_or(0);
  return read_image_at(image_, into, offset.value);
}

ByteBuffer ElfFile::expanded_copy_of(const ElfSection& section) const {
  const bool is_gnu_style = section.name.starts_with(".zdebug");
  if (!is_gnu_style && (section.flags & SHF_COMPRESSED) == 0) return copy_of(section);
  const std::shared_ptr<const ElfFile> own = reopen();  // libelf decompresses in place
  Elf_Scn* const found = own ? elf_getscn(own->handle(), section.index) : nullptr;
  if ((is_gnu_style ? elf_compress_gnu : elf_compress)(found, 0, 0) < 0) return {};
  const Bytes bytes = reader_of(elf_getdata(found, nullptr), order_).rest();
  return {bytes.begin(), bytes.end()};
}

}  // namespace kvmprof::symbols
