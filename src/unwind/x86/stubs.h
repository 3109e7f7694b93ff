#pragma once

#include <optional>

#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/unwind/x86/registers.h"

#include "cfi/frame_rule.h"

namespace kvmprof::unwind {

// The rule for code that toolchains leave undescribed and that has no frame pointer either: the PLT
// as lld and mold write it, and the first instructions of a process.
std::optional<FrameRule> x86_stub_rule(const symbols::ElfFile& program, ElfAddress address,
                                       const X86Registers::Abi& abi);

}  // namespace kvmprof::unwind
