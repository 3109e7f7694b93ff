#include "kvmprof/symbols/elf/elf_file.h"

#include <fcntl.h>
#include <gelf.h>
#include <zstd.h>

#include <utility>

#include "kvmprof/base/os/shortage.h"
#include "kvmprof/symbols/elf/image_reading.h"

#include "elf/inferred_sections.h"

namespace kvmprof::symbols {
namespace {

// Note sections may overlap, so without these a small file could make us read a lot.
constexpr uint64_t kMaxNotesSize = uint64_t{64} << 10;
constexpr size_t kMaxNoteAreas = 64;
constexpr size_t kMaxProgramHeaders = 4096;
constexpr uint32_t kZstdCompression = 2;  // ELFCOMPRESS_ZSTD, which older headers lack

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

AddressRange addresses_of_first(Elf* elf, uint32_t type) {
  const std::vector<GElf_Phdr> headers = program_headers(elf, type);
  return headers.empty() ? AddressRange() : range_of(headers[0].p_vaddr, headers[0].p_filesz);
}

// eu-strip leaves the program headers of a debug file as they were. objcopy empties them.
bool has_original_layout(std::span<const GElf_Phdr> loads) {
  return std::ranges::all_of(loads, [](const GElf_Phdr& load) {
    return (load.p_flags & PF_X) == 0 || load.p_filesz == load.p_memsz;
  });
}

// Linkers put each segment at the first offset that agrees with its address, which gives the
// offsets back as far as the first writable segment: that one is shorter in the file than in
// memory. They differ in whether the file repeats a wide gap in memory, so that ends it too.
// `start` is where the file's own headers end, if no segment holds them.
void restore_stripped_layout(std::vector<GElf_Phdr>& loads, uint64_t start) {
  uint64_t end = start;
  uint64_t end_in_memory = loads.empty() ? 0 : loads.front().p_vaddr;
  size_t restored = 0;
  for (GElf_Phdr& load : loads) {
    const uint64_t alignment = std::max<uint64_t>(load.p_align, 1);
    if ((load.p_flags & PF_W) != 0 || (load.p_vaddr - end_in_memory) / alignment >= 2) break;
    load.p_offset = end + ((load.p_vaddr - end) % alignment);
    load.p_filesz = load.p_memsz;
    end = load.p_offset + load.p_filesz;
    end_in_memory = load.p_vaddr + load.p_memsz;
    ++restored;
  }
  loads.resize(restored);
}

// Whether the section's header agrees with the segment, which is what the loader goes by.
bool lies_in(const ElfSection& section, const ElfSegment& segment) {
  const uint64_t distance = section.address - segment.address;
  return (section.flags & SHF_ALLOC) != 0 && distance < segment.file_size &&
         section.offset == segment.offset.value + distance;
}

ByteBuffer unpack_zstd_section(ByteReader packed, size_t word_size) {
  // As much as zlib can reach, and far more than debug information shrinks.
  constexpr uint64_t kMaxRatio = 1032;
  packed.skip(word_size);
  const uint64_t size = packed.word(word_size);
  packed.skip(word_size);
  const Bytes frames = packed.rest();
  if (size / kMaxRatio > frames.size()) return {};
  ByteBuffer bytes(size);
  if (ZSTD_decompress(bytes.data(), size, frames.data(), frames.size()) != size) return {};
  return bytes;
}

template <typename Value>
const ElfSection* first_with(std::span<const ElfSection> sections, Value ElfSection::* field,
                             Value value) {
  const auto found = std::ranges::find(sections, value, field);
  return found == sections.end() ? nullptr : &*found;
}

}  // namespace

bool ElfSection::is_compressed() const {
  return name.starts_with(".zdebug") || (flags & SHF_COMPRESSED) != 0;
}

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
  const ShortageWatch watch;
  // libelf reads with pread(), so the two may share a file position.
  return fd_ ? open(UniqueFd(fcntl(fd_.get(), F_DUPFD_CLOEXEC, 0))) : from_bytes(image_);
}

ElfFile::ElfFile(UniqueFd fd, ByteBuffer image) : fd_(std::move(fd)), image_(std::move(image)) {
  const ShortageWatch watch;
  // libelf wants this once, and stores it without a lock.
  [[maybe_unused]] static const unsigned kVersion = elf_version(EV_CURRENT);
  elf_.reset(fd_ ? elf_begin(fd_.get(), ELF_C_READ, nullptr)
                 : elf_memory(reinterpret_cast<char*>(image_.data()), image_.size()));
}

void ElfFile::close(Elf* elf) { elf_end(elf); }

bool ElfFile::read_headers() {
  const ShortageWatch watch;
  GElf_Ehdr header;
  if (elf_kind(handle()) != ELF_K_ELF || gelf_getehdr(handle(), &header) == nullptr) return false;
  machine_ = header.e_machine;
  type_ = header.e_type;
  entry_point_ = ElfAddress(header.e_entry);
  word_size_ = header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4;
  order_ = header.e_ident[EI_DATA] == ELFDATA2MSB ? std::endian::big : std::endian::little;
  read_sections();
  read_segments();
  make_up_for_section_headers();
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
                         .link = header.sh_link,
                         .alignment = header.sh_addralign});
  }
}

void ElfFile::read_segments() {
  std::vector<GElf_Phdr> loads = program_headers(handle(), PT_LOAD);
  if (!has_code() && !has_original_layout(loads)) {
    const bool has_no_room_for_headers = std::ranges::any_of(sections_, [&](const auto& section) {
      return (section.flags & SHF_ALLOC) != 0 && section.address.value == loads.front().p_vaddr;
    });
    restore_stripped_layout(loads, has_no_room_for_headers ? sizeof(Elf32_Ehdr) : 0);
  }
  for (const GElf_Phdr& load : loads) {
    segments_.push_back({.address = ElfAddress(load.p_vaddr),
                         .offset = FileOffset(load.p_offset),
                         .file_size = load.p_filesz,
                         .executable = (load.p_flags & PF_X) != 0});
  }
}

void ElfFile::make_up_for_section_headers() {
  const auto code = std::ranges::find(segments_, true, &ElfSegment::executable);
  if (is_excerpt_ || !has_code() || code == segments_.end()) return;
  // The segment of a file that `perf inject --jit` wrote need not agree with its sections.
  if (section(".symtab") != nullptr) return;
  const bool has_text = section(".text") != nullptr;
  const bool are_placed = std::ranges::any_of(
      sections_, [&](const ElfSection& section) { return lies_in(section, *code); });
  if ((has_text && are_placed) || range_of(code->offset.value, code->file_size).end > size())
    return;
  // Sound headers that only lack names still lead to the symbols.
  if (!are_placed) sections_.clear();
  first_inferred_ = sections_.size();
  const std::vector<ElfSection> inferred = infer_sections(
      *this, static_cast<uint32_t>(first_inferred_), addresses_of_first(handle(), PT_DYNAMIC),
      addresses_of_first(handle(), PT_GNU_EH_FRAME));
  sections_.insert(sections_.end(), inferred.begin(), inferred.end());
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
  const ShortageWatch watch;
  const std::scoped_lock lock(mutex_);
  if (section.index < first_inferred_) {
    return reader_of(elf_rawdata(elf_getscn(handle(), section.index), nullptr), order_);
  }
  const auto [kept, is_new] = inferred_contents_.try_emplace(section.index);
  if (is_new) kept->second = copy_of(FileOffset(section.offset), section.size);
  return ByteReader(kept->second, order_);
}

ByteReader ElfFile::contents(std::string_view section_name) const {
  const ElfSection* const found = section(section_name);
  return found != nullptr ? contents(*found) : ByteReader();
}

ByteBuffer ElfFile::copy_of(const ElfSection& section) const {
  return section.type == SHT_NOBITS ? ByteBuffer()
                                    : copy_of(FileOffset(section.offset), section.size);
}

ByteBuffer ElfFile::copy_of(FileOffset offset, uint64_t size) const {
  if (range_of(offset.value, size).end > this->size()) return {};
  ByteBuffer bytes(size);
  return read(offset, bytes) == size ? std::move(bytes) : ByteBuffer();
}

uint64_t ElfFile::size() const { return fd_ ? file_size(fd()) : image_.size(); }

size_t ElfFile::read(FileOffset offset, MutableBytes into) const {
  if (fd_) return read_fully_at(fd(), into, offset.value).value_or(0);
  return read_image_at(image_, into, offset.value);
}

bool ElfFile::is_packed_with_zstd(const ElfSection& section) const {
  return (section.flags & SHF_COMPRESSED) != 0 &&
         ByteReader(copy_of(FileOffset(section.offset), 4), order_).u32() == kZstdCompression;
}

ByteBuffer ElfFile::expanded_copy_of(const ElfSection& section) const {
  const ShortageWatch watch;
  if (!section.is_compressed()) return copy_of(section);
  if (is_packed_with_zstd(section)) {
    return unpack_zstd_section(ByteReader(copy_of(section), order_), word_size_);
  }
  const bool is_gnu_style = section.name.starts_with(".zdebug");
  const std::shared_ptr<const ElfFile> own = reopen();  // libelf decompresses in place
  Elf_Scn* const found = own ? elf_getscn(own->handle(), section.index) : nullptr;
  if ((is_gnu_style ? elf_compress_gnu : elf_compress)(found, 0, 0) < 0) return {};
  const Bytes bytes = reader_of(elf_getdata(found, nullptr), order_).rest();
  return {bytes.begin(), bytes.end()};
}

}  // namespace kvmprof::symbols
