// The stubs through which a program calls into libraries. No symbol names them, but each jumps
// through a slot of the GOT, and that slot's relocation says where to.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/symbol_table.h"

namespace kvmprof::symbols {

struct PltEntry {
  AddressRange code;
  // Which relocation is this entry's: that of a slot, or else the one at an index of .rela.plt.
  std::optional<uint64_t> slot;
  uint64_t relocation_index = 0;
  // What the relocation says: a name, or else the address of an indirect function.
  std::string_view target = {};
  uint64_t indirect_function = 0;
};

std::vector<PltEntry> read_plt(const ElfFile& file);

// Finds the entries by their instructions, and leaves their targets open.
std::vector<PltEntry> decode_x86_plt(const ElfFile& file);

// Adds "NAME@plt" for each entry whose target is known.
void add_plt_symbols(std::span<const PltEntry> entries, const SymbolTable& indirect_functions,
                     SymbolTableBuilder& builder);

}  // namespace kvmprof::symbols
