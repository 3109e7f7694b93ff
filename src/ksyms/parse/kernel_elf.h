#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "kvmprof/symbols/elf/elf_file.h"

#include "parse/kernel_symbols.h"

namespace kvmprof::ksyms {

// Fails, naming `origin` and the cause, for a file that is stripped or is no kernel.
KernelSymbols read_vmlinux(const std::shared_ptr<const symbols::ElfFile>& elf, std::string origin);

// The functions in the .text of a .ko that was loaded at `base`.
symbols::PlacedSymbols read_module_object(const std::shared_ptr<const symbols::ElfFile>& elf,
                                          uint64_t base);

}  // namespace kvmprof::ksyms
