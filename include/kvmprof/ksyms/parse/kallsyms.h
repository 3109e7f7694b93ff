#pragma once

#include <string>

#include "kvmprof/symbols/elf/symbol_table.h"

namespace kvmprof::ksyms {

// The functions in a text of /proc/kallsyms, without those of modules. None when it has none.
symbols::PlacedSymbols read_kallsyms_symbols(std::string text);

}  // namespace kvmprof::ksyms
