#pragma once

#include <elfutils/libdw.h>

#include <optional>

#include "kvmprof/base/os/file.h"
#include "kvmprof/unwind/cfi/program_sections.h"
#include "kvmprof/unwind/x86/registers.h"

#include "cfi/frame_rule.h"

namespace kvmprof::unwind {

// One section of call frame information, as libdw reads it. For one thread at a time.
class CfiTable {
 public:
  // `frames` is the .eh_frame of `program`, or a .debug_frame. It may be empty.
  CfiTable(const ProgramSections& program, const SectionCopy& frames, bool is_eh_frame);

  std::optional<FrameRule> rule_at(ElfAddress address, const X86Registers::Abi& abi) const;

 private:
  ByteBuffer image_;
  CHandle<Elf, elf_end> elf_;
  CHandle<Dwarf, dwarf_end> dwarf_;  // owns the table of .debug_frame
  CHandle<Dwarf_CFI, dwarf_cfi_end> eh_frame_;
  Dwarf_CFI* table_ = nullptr;
};

}  // namespace kvmprof::unwind
