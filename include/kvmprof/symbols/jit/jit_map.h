#pragma once

#include <cstdint>
#include <memory>

#include "kvmprof/symbols/elf/symbol_table.h"

namespace kvmprof::symbols {

// `text` is the end of a JIT map, from `offset` on. Leaves out a last line without an end, if the
// file stops where a buffer of its writer would.
std::string_view without_cut_line(std::string_view text, uint64_t offset);

// The entries of a /tmp/perf-PID.map, in its order, with names that point into `text`. Adds the
// other lines to `skipped`.
std::vector<Symbol> parse_jit_map(std::string_view text, uint64_t& skipped);
// The last entry for an address wins. `storage` holds the names.
SymbolTable table_of_jit_entries(std::span<const Symbol> entries,
                                 std::shared_ptr<const void> storage);

}  // namespace kvmprof::symbols
