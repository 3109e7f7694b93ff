// A build id survives tools that move or rewrite code after linking, such as prelink, so it does
// not prove that a debug file has the addresses of its program.
#pragma once

#include <cstdint>
#include <optional>

#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::symbols {

// What turns an address of `debug` into one of `program` when added, modulo 2^64. Nothing when
// their code differs in size.
std::optional<uint64_t> debug_shift(const ElfFile& program, const ElfFile& debug);

// Whether there is such a shift, and it leads to the functions that `program` itself names.
bool describes_code_of(const ElfFile& program, const ElfFile& debug);

}  // namespace kvmprof::symbols
