#pragma once

#include <optional>

#include "kvmprof/symbols/elf_file.h"
#include "kvmprof/unwind/registers_x86.h"

#include "frame_rule.h"

namespace kvmprof {

// The rule for code that toolchains leave undescribed and that has no frame pointer either: the PLT
// as lld and mold write it, and the first instructions of a process.
std::optional<FrameRule> x86_stub_rule(const ElfFile& program, ElfAddress address,
                                       const X86Registers::Abi& abi);

}  // namespace kvmprof
