#pragma once

#include <optional>
#include <vector>

#include "kvmprof/unwind/cfi/program_sections.h"
#include "kvmprof/unwind/x86/registers.h"

#include "cfi/frame_rule.h"

namespace kvmprof::unwind {

// Null for a machine other than x86-64 and i386.
const X86Registers::Abi* x86_abi_of(const ProgramSections& program);

// The rules for code that toolchains leave undescribed and that has no frame pointer either: the
// PLT as lld and mold write it, and the first instructions of a process.
class X86Stubs {
 public:
  explicit X86Stubs(const ProgramSections& program);

  std::optional<FrameRule> rule_at(ElfAddress address, const X86Registers::Abi& abi) const;

 private:
  bool is_entry_code(ElfAddress address) const;

  const ProgramSections& program_;
  std::vector<SectionCopy> plts_;
};

}  // namespace kvmprof::unwind
