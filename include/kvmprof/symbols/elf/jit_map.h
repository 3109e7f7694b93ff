#pragma once

#include <cstdint>
#include <memory>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/symbols/elf/symbol_table.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::symbols {

// The names that a JIT compiler wrote to /tmp/perf-PID.map, by run-time address, or null when there
// is no such file. Code is replaced over time, so the last entry for an address wins.
std::shared_ptr<const SymbolTable> read_jit_map(int32_t pid, const SearchPaths& paths,
                                                Diagnostics& diagnostics);

// The entries of such a file, in its order, with names that point into `text`. Adds the other lines
// to `skipped`.
std::vector<Symbol> parse_jit_map(std::string_view text, uint64_t& skipped);
// The last entry for an address wins. `storage` holds the names.
SymbolTable table_of_jit_entries(std::span<const Symbol> entries,
                                 std::shared_ptr<const void> storage);

}  // namespace kvmprof::symbols
