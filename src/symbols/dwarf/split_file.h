#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::symbols {

// A file with split DWARF: a .dwo, an object of -gsplit-dwarf=single, or a .dwp that packs many.
class SplitFile {
 public:
  explicit SplitFile(std::shared_ptr<const ElfFile> file) : file_(std::move(file)) {}

  // An ELF file like a plain .dwo. Of a package it has only the unit `id`, and is empty without it.
  ByteBuffer image_for(uint64_t id, unsigned version, size_t offset_size);

 private:
  // A unit's part of each section, by the section's DW_SECT_ number.
  using Contributions = std::map<uint32_t, AddressRange>;

  std::optional<Contributions> find_in_index(uint64_t id);
  const ElfSection* section(std::string_view stem) const;
  ByteReader whole(std::string_view stem);
  ByteBuffer part(std::string_view stem, AddressRange range);
  ByteBuffer image_of_single_file() const;

  std::shared_ptr<const ElfFile> file_;
  std::map<std::string_view, ByteBuffer> expanded_;  // by stem
};

}  // namespace kvmprof::symbols
