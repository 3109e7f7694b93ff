#pragma once

#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/symbol_table.h"

namespace kvmprof::symbols {

// Adds the functions of .gopclntab, which a program of Go 1.18 or later keeps when it is stripped.
// The table may be cut off, and have holes that are filled with 0xff.
void add_go_functions(const ElfFile& file, SymbolTableBuilder& symbols);

}  // namespace kvmprof::symbols
