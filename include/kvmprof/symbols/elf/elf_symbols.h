#pragma once

#include <functional>
#include <memory>

#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/symbol_table.h"

namespace kvmprof::symbols {

// Gives how many bytes of code from an address on it has read.
using CodeReader = std::function<size_t(ElfAddress, MutableBytes)>;

// The functions, objects, labels and PLT entries of `file`, in ELF addresses. Of a relocatable
// file, such as a kernel module, it gives those in .text, counted from the start of that section.
// `debug`, when given, is the file that holds the symbol table which was stripped from `file`.
// `read_code` helps to find where a symbol without a size ends. The table keeps the files alive.
SymbolTable read_elf_symbols(const std::shared_ptr<const ElfFile>& file,
                             const std::shared_ptr<const ElfFile>& debug = nullptr,
                             const CodeReader& read_code = nullptr);

}  // namespace kvmprof::symbols
