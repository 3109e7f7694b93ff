#pragma once

#include <memory>

#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::symbols {

// The ELF file that is packed into .gnu_debugdata, or null. It has the symbols that .dynsym lacks.
std::shared_ptr<const ElfFile> unpack_mini_debug(const ElfFile& file);

}  // namespace kvmprof::symbols
