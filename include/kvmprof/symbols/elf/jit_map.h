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

// The same for the text of such a file. Adds the lines that are no entries to `skipped`.
SymbolTable parse_jit_map(std::string text, uint64_t& skipped);

}  // namespace kvmprof::symbols
