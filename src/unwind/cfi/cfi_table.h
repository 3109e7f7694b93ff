#pragma once

#include <elfutils/libdw.h>

#include <memory>
#include <optional>

#include "kvmprof/base/os/file.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/unwind/x86/registers.h"

#include "cfi/frame_rule.h"

namespace kvmprof::unwind {

// One section of call frame information, as libdw reads it. For one thread at a time.
class CfiTable {
 public:
  // A table is empty when the file is null or lacks the section.
  static CfiTable eh_frame(const symbols::ElfFile* file);
  static CfiTable debug_frame(const symbols::ElfFile* file);

  std::optional<FrameRule> rule_at(ElfAddress address, const X86Registers::Abi& abi) const;

 private:
  std::shared_ptr<const symbols::ElfFile>
      own_file_;                     // libdw and limit_entries() change what they read
  CHandle<Dwarf, dwarf_end> dwarf_;  // owns the table of .debug_frame
  CHandle<Dwarf_CFI, dwarf_cfi_end> eh_frame_;
  Dwarf_CFI* table_ = nullptr;
};

}  // namespace kvmprof::unwind
