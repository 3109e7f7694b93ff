#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/base/build_id.h"
#include "kvmprof/base/bytes.h"
#include "kvmprof/base/os/file.h"

struct Elf;

namespace kvmprof::symbols {

struct ElfSegment {
  ElfAddress address;
  FileOffset offset;
  uint64_t file_size = 0;
  bool executable = false;
};

struct ElfSection {
  std::string_view name;
  uint32_t index = 0;
  uint32_t type = 0;   // SHT_*
  uint64_t flags = 0;  // SHF_*
  ElfAddress address;
  uint64_t offset = 0;
  uint64_t size = 0;
  uint32_t link = 0;
  uint64_t alignment = 0;

  bool is_compressed() const;
};

// A string of a section such as .strtab, or nothing for an offset outside it.
inline std::string_view string_at(const ByteReader& table, uint64_t offset) {
  // Longer strings are cut, or a table without NULs would be scanned to its end for each symbol.
  constexpr size_t kMaxLength = size_t{32} << 10;
  ByteReader text = table.at(offset);
  return text.padded_string(std::min(text.remaining(), kMaxLength));
}

// An ELF file of either class and byte order. Any thread may use it. It is read and not mapped, so
// a file that shrinks meanwhile cannot raise SIGBUS. Damaged parts count as absent.
class ElfFile {
 public:
  // Each gives null for what is not ELF, and so does open() for no descriptor.
  static std::shared_ptr<const ElfFile> open(UniqueFd fd);
  static std::shared_ptr<const ElfFile> from_bytes(ByteBuffer image);
  // One that has a program's segments, and only some of its sections and symbols.
  static std::shared_ptr<const ElfFile> from_excerpt(ByteBuffer image);

  // The same file with a libelf handle of its own, or null. libdw changes the sections that it
  // reads and has no locks, so each user of libdw takes one.
  std::shared_ptr<const ElfFile> reopen() const;

  const BuildId& build_id() const { return build_id_; }
  uint16_t machine() const { return machine_; }  // EM_*
  uint16_t type() const { return type_; }        // ET_*
  size_t word_size() const { return word_size_; }
  ElfAddress entry_point() const { return entry_point_; }
  std::endian order() const { return order_; }
  // False for a file of debug information alone. Its offsets are then those of the program.
  bool has_code() const;
  // It passes for the program, though its .text is empty.
  bool is_excerpt() const { return is_excerpt_; }

  // The PT_LOAD segments.
  std::span<const ElfSegment> segments() const { return segments_; }
  std::optional<ElfAddress> address_of(FileOffset offset) const;
  std::optional<FileOffset> offset_of(ElfAddress address) const;

  // Where section headers are missing or bogus, the segments stand in for them, with the tables
  // that they lead to. The section numbers of symbols then mean nothing.
  bool has_inferred_sections() const { return first_inferred_ < sections_.size(); }
  std::span<const ElfSection> sections() const { return sections_; }
  // Each gives the first that fits, or null.
  const ElfSection* section(std::string_view name) const;
  const ElfSection* section_of_type(uint32_t type) const;
  const ElfSection* section_at(uint32_t index) const;
  // The bytes as they are in the file. They last as long as this object.
  ByteReader contents(const ElfSection& section) const;
  ByteReader contents(std::string_view section_name) const;  // empty when there is none
  // The same, for a large table that is needed only for a while.
  ByteBuffer copy_of(const ElfSection& section) const;
  // A copy that is decompressed, if the section is compressed. Empty when that fails.
  ByteBuffer expanded_copy_of(const ElfSection& section) const;
  // libelf unpacks zstd only since 0.189, and only if it was built for it.
  bool is_packed_with_zstd(const ElfSection& section) const;

  // Gives how many bytes there were.
  size_t read(FileOffset offset, MutableBytes into) const;
  // Empty unless all of them are there.
  ByteBuffer copy_of(FileOffset offset, uint64_t size) const;
  uint64_t size() const;

  // -1 for an image in memory.
  int fd() const { return fd_.get(); }
  // For libdw, and only on a file from reopen().
  Elf* handle() const { return elf_.get(); }

 private:
  static void close(Elf* elf);

  ElfFile(UniqueFd fd, ByteBuffer image);
  bool read_headers();
  void read_sections();
  void read_segments();
  void make_up_for_section_headers();
  BuildId find_build_id() const;

  UniqueFd fd_;
  ByteBuffer image_;
  CHandle<Elf, close> elf_;
  mutable std::mutex mutex_;  // libelf has no locks of its own
  uint16_t machine_ = 0;
  uint16_t type_ = 0;
  size_t word_size_ = 0;
  ElfAddress entry_point_;
  std::endian order_ = std::endian::native;
  std::vector<ElfSegment> segments_;
  std::vector<ElfSection> sections_;
  size_t first_inferred_ = SIZE_MAX;
  mutable std::map<uint32_t, ByteBuffer> inferred_contents_;
  BuildId build_id_;
  bool is_excerpt_ = false;
};

}  // namespace kvmprof::symbols
