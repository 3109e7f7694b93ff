#pragma once

#include <vector>

#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::symbols {

// Sections for a program without section headers, from what its loader and unwinder go by. Each
// segment is a ".text" or a ".data", and the tables in them follow. Their indexes count from
// `first_index`. `dynamic` and `search_table` are where PT_DYNAMIC and PT_GNU_EH_FRAME lie.
std::vector<ElfSection> infer_sections(const ElfFile& file, uint32_t first_index,
                                       AddressRange dynamic, AddressRange search_table);

}  // namespace kvmprof::symbols
