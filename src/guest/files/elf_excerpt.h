#pragma once

#include <optional>

#include "files/file_part.h"

namespace kvmprof::guest {

// An ELF file with those sections of a program that name and unwind its code, less what a hole has
// damaged. All other sections have the type SHT_NOBITS, and the segments keep the program's
// offsets.
struct ElfExcerpt {
  static std::optional<ElfExcerpt> make(const FilePartReader& file);

  ByteBuffer image;
  bool has_all_unwind_tables = false;
};

}  // namespace kvmprof::guest
