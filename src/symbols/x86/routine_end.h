#pragma once

#include <cstdint>
#include <optional>

#include "kvmprof/symbols/elf/elf_symbols.h"

namespace kvmprof::symbols::x86 {

// Follows the code that begins at the start of `room`, and gives the end of the part that certainly
// belongs to it: up to a return or a jump that no earlier branch leads past. `machine` is an EM_
// constant. Each instruction costs one of `patience`. Nothing when none could be read.
std::optional<uint64_t> find_routine_end(uint16_t machine, const CodeReader& read_code,
                                         AddressRange room, uint64_t& patience);

}  // namespace kvmprof::symbols::x86
