// libdw reads only ELF files. These are made in memory, for DWARF that it cannot take as it lies.
#pragma once

#include <gelf.h>

#include <functional>
#include <string>
#include <vector>

#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::symbols {

struct ImageSection {
  std::string name;
  ByteBuffer bytes;
  GElf_Shdr header{.sh_type = SHT_PROGBITS};  // its name, offset and size are filled in
};

void append_number(ByteBuffer& bytes, uint64_t value, size_t size, std::endian order);

// A file of the class, byte order and machine of `like`. The first of `sections` gets the index 1.
ByteBuffer write_dwarf_image(const ElfFile& like, std::vector<ImageSection> sections);

// All sections of `file` under their indexes. The wanted ones are decompressed, and the others have
// no contents. Empty if one cannot be read.
ByteBuffer expanded_image_of(const ElfFile& file,
                             const std::function<bool(const ElfSection&)>& is_wanted);

}  // namespace kvmprof::symbols
